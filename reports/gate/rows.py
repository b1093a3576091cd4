"""A baseline's `[[row]]` entries compared with a run: which rows are gone, and which changed."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path

from jaxcross.reports import signatures, sources
from jaxcross.reports.gate.baseline import Baseline, RowEntry
from jaxcross.reports.results import ExampleInfo, Results, SourceInfo


class RowMatcher:
    """Resolves `[[row]]` entries against one run's rows and harness files."""

    def __init__(self, baseline: Baseline, results: Results) -> None:
        self._baseline, self._results = baseline, results
        self._entries = {entry.example: entry for entry in baseline.rows}
        self._present = sources.row_names(results)
        self._whole = {self._name(source) for source in sources.whole_sources(results)}
        self._loaded = {self._name(source) for source in results.run.sources}

    def vanished(self) -> list[RowEntry]:
        """The entries whose rows the run lacks, though it took all that their source gives."""
        return [
            entry
            for entry in self._baseline.rows
            if entry.default
            and entry.harness_file in self._whole
            and entry.example not in self._present
            and not self._is_only_on_request(entry)
        ]

    def stale(self) -> list[RowEntry]:
        """The entries that no run can match, since their harness file does not exist."""
        folder, registered = self._baseline.folder, {*self._results.run.registered_examples}
        return [
            entry
            for entry in self._baseline.rows
            if folder
            and self._loaded
            and entry.harness_file not in self._loaded
            and entry.example not in registered
            and not os.path.exists(folder / _file_of(entry.harness_file))
        ]

    def changed(self) -> list[tuple[RowEntry, list[str]]]:
        """The entries whose rows have another signature, each with the differences."""
        found: dict[RowEntry, list[str]] = {}
        for row in self._results.examples:
            if row.signature and (entry := self._entry(row)):
                for side, was, now in (
                    ("inputs", entry.inputs, row.signature.inputs),
                    ("outputs", entry.outputs, row.signature.outputs),
                ):
                    if was is not None:
                        said = signatures.side_differences(side, was, signatures.leaves(now))
                        found.setdefault(entry, []).extend(said)
        return [(entry, list(dict.fromkeys(said))) for entry, said in found.items() if said]

    def recorded(self) -> list[RowEntry]:
        """An entry for each of the run's rows as it now is. A new one has line 0."""
        if not self._results.run.sources:  # The results are older than `[[row]]`.
            return []
        owners: dict[str, str] = {}
        for source in sorted(self._results.run.sources, key=lambda s: not s.function):
            owners |= dict.fromkeys(source.rows, self._name(source))
        entries = {}
        for row in self._results.examples:
            name, known = sources.registered_name(row), self._entry(row)
            entry = known or RowEntry(line=0, example=name, default=False)
            owner = owners.get(name)
            # FILE:FUNCTION picks one of the file's rows, which stays the file's.
            if owner is not None and not (known and _picks_from(owner, known.harness_file)):
                entry = dataclasses.replace(entry, harness_file=owner, default=True)
            if row.signature:
                entry = dataclasses.replace(
                    entry,
                    inputs=signatures.leaves(row.signature.inputs),
                    outputs=signatures.leaves(row.signature.outputs),
                )
            entries[entry.example] = entry
        return list(entries.values())

    def _is_only_on_request(self, entry: RowEntry) -> bool:
        """Whether a built-in row that was never traced, so never checked, has left the defaults."""
        is_registered = entry.example in self._results.run.registered_examples
        return is_registered and not entry.harness_file and entry.inputs is None

    def _entry(self, row: ExampleInfo) -> RowEntry | None:
        return self._entries.get(sources.registered_name(row))

    def _name(self, source: SourceInfo) -> str:
        """What the baseline calls the source: its path from the baseline's folder.

        Results may come from a checkout that is not here. A file is then known by its name and
        by the rows that it still gives.
        """
        folder = self._baseline.folder
        if folder and source.file and os.path.isfile(source.file):
            relative = os.path.relpath(Path(source.file).resolve(), folder.resolve())
            source = dataclasses.replace(source, file=Path(relative).as_posix())
        name = sources.spelling(source)
        if not name or any(entry.harness_file == name for entry in self._baseline.rows):
            return name
        known = (self._entries[row].harness_file for row in source.rows if row in self._entries)
        return next((k for k in known if sources.base_name(k) == sources.base_name(name)), name)


def _file_of(spelled: str) -> str:
    file, colon, function = spelled.rpartition(":")
    return file if colon and function.isidentifier() else spelled


def _picks_from(spelled: str, file: str) -> bool:
    picked = _file_of(spelled)
    return picked != spelled and sources.base_name(picked) == sources.base_name(file)
