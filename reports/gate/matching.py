"""Which cells of a run each `[[expect]]` and `[[budget]]` entry applies to."""

from __future__ import annotations

import fnmatch
from collections.abc import Collection, Iterable

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from jaxcross.reports import matrix
from jaxcross.reports.former_names import FORMER_NAMES
from jaxcross.reports.gate.baseline import Baseline, CellEntry, ExpectEntry
from jaxcross.reports.matrix import Place
from jaxcross.reports.results import Results


class CellMatcher:
    """Matches a baseline's entries against one run's rows, columns and library versions."""

    def __init__(self, baseline: Baseline, results: Results) -> None:
        run = results.run
        self._examples = dict.fromkeys(
            [*run.registered_examples, *(row.name for row in results.examples)]
        )
        self._converters = dict.fromkeys(
            [*run.registered_converters, *(c.name for c in results.converters), *results.left_out]
        )
        # Stored results may still have a column under its former name, which then means that one.
        self._renamed = {
            old: new for old, new in FORMER_NAMES.items() if old not in self._converters
        }
        self._may_be_old = baseline.converters is None or baseline.has_former_names
        self._knows_all = bool(run.registered_examples and run.registered_converters)
        self._versions = {canonicalize_name(n): v for n, v in matrix.versions(results).items()}

    def column(self, name: str) -> str:
        """Returns the run's name for a column that the baseline names."""
        return self._renamed.get(name, name)

    def renamed_columns(self, pattern: str) -> dict[str, bool]:
        """Finds the columns that a pattern matches only by former name, and whether exactly.

        `jax2tflite*` covered what is now `litert`. In a baseline of today it must not, so there
        a glob reaches former names only if it matches nothing else.
        """
        if not self._may_be_old and _match([pattern], self._converters):
            return {}
        found = _match([pattern], self._renamed)
        renamed = {self._renamed[old]: exact for old, exact in found.items()}
        return {new: exact for new, exact in renamed.items() if not _match([pattern], [new])}

    def cells(self, entry: CellEntry) -> dict[Place, int]:
        """Finds the entry's cells, selected or not, each with how closely the entry names it."""
        if not self._applies(entry):
            return {}
        columns = self._columns(entry.converters)
        return {
            (row, column): 2 * (exact_row + exact_column) + bool(entry.versions)
            for row, exact_row in _match(entry.examples, self._examples).items()
            for column, exact_column in columns.items()
        }

    def governing(self, entries: Iterable[ExpectEntry]) -> dict[Place, ExpectEntry]:
        """Finds the entry that decides each cell: the closest, and of equally close ones the last.

        Between equally close entries for a column's two names, the one with today's name decides.
        """
        best: dict[Place, tuple[int, ExpectEntry]] = {}
        for entry in entries:
            renamed = set(map(self.column, entry.converters)) - set(entry.converters)
            for place, closeness in self.cells(entry).items():
                to_beat, rival = best.get(place, (-1, entry))
                loses_tie = place[1] in renamed and place[1] in rival.converters
                if closeness > to_beat or (closeness == to_beat and not loses_tie):
                    best[place] = closeness, entry
        return {place: entry for place, (_, entry) in best.items()}

    def staleness(self, entry: CellEntry) -> str | None:
        """Says why the entry can match no cell, whatever is selected. None if it can match one."""
        if not self._knows_all or not self._applies(entry):
            return None
        if not _match(entry.examples, self._examples):
            return "No example has this name."
        if not self._columns(entry.converters) and all(map(self.is_gone, entry.converters)):
            return "No converter has this name."
        return None

    def is_gone(self, name: str) -> bool:
        """Whether the name is no registered column, nor one composed of registered parts."""
        name = self.column(name)
        precise, _, runtime = name.partition("@")
        format_ = precise.partition("+")[0]
        is_composed = precise in self._converters and (
            f"{format_}@{runtime}" in self._converters or runtime.replace(".", "").isdigit()
        )
        return self._knows_all and name not in self._converters and not is_composed

    def _columns(self, patterns: Collection[str]) -> dict[str, bool]:
        found = _match(patterns, self._converters)
        for pattern in patterns:
            for name, exact in self.renamed_columns(pattern).items():
                found[name] = found.get(name) or exact
        return found

    def _applies(self, entry: CellEntry) -> bool:
        return all(self._in_range(library, wanted) for library, wanted in entry.versions.items())

    def _in_range(self, library: str, wanted: str) -> bool:
        try:
            version = Version(self._versions.get(canonicalize_name(library), ""))
        except InvalidVersion:
            return False
        return SpecifierSet(wanted).contains(version, prereleases=True)


def _match(patterns: Iterable[str], names: Collection[str]) -> dict[str, bool]:
    """Finds the names that the patterns match, each with whether it was named exactly.

    Rows have brackets and stars in their names. So brackets are never special, and a pattern
    that is a name stands for that name alone.
    """
    found: dict[str, bool] = {}
    for pattern in patterns:
        # The command line takes a row's shapes with their commas, so people write them here too.
        exact = next((p for p in (pattern, pattern.replace(",", "")) if p in names), None)
        if exact is not None:
            found[exact] = True
        elif "*" in pattern or "?" in pattern:
            glob = pattern.replace("[", "[[]")
            found = {name: False for name in names if fnmatch.fnmatchcase(name, glob)} | found
    return found
