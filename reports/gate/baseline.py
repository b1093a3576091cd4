"""What a baseline says, and which of its entries holds for a cell."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from jaxcross.reports import matrix
from jaxcross.reports.matrix import Place
from jaxcross.reports.results import Results, Status
from jaxcross.reports.signatures import Leaf


@dataclass(frozen=True, kw_only=True)
class Entry:
    """The cells that an entry speaks of.

    Attributes:
        line: Where it starts in the file.
        examples: Names or globs, as are `converters`.
        versions: The range of each library's versions for which it holds.
    """

    line: int
    examples: tuple[str, ...]
    converters: tuple[str, ...]
    versions: Mapping[str, str] = field(default_factory=dict)
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Expectation(Entry):
    """An `[[expect]]` entry: the statuses that its cells may have, and the caveats of a pass."""

    statuses: tuple[Status, ...]
    caveats: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Budget(Entry):
    """A `[[budget]]` entry: limits on its cells' measurements."""

    max_artifact_bytes: int | None = None
    min_snr_db: float | None = None
    max_jax_ratio: float | None = None
    max_metric_drop: float | None = None
    max_fallbacks: int | None = None


@dataclass(frozen=True, kw_only=True)
class KnownRow:
    """A `[[row]]` entry: a row that must not vanish, and its signature.

    Attributes:
        harness_file: The one that gives it, from the baseline's folder. Empty for a built-in row.
        default: Whether a run with no filter has it.
        inputs: None if they are not recorded. `outputs` likewise.
    """

    line: int
    example: str
    harness_file: str = ""
    default: bool = True
    inputs: tuple[Leaf, ...] | None = None
    outputs: tuple[Leaf, ...] | None = None


@dataclass(frozen=True)
class Baseline:
    """A baseline file.

    Attributes:
        name: Its path, for messages.
        converters: The columns that must not drop out. None if the file has no such list.
        folder: The one that holds the file, if that is on this machine.
    """

    name: str = ""
    text: str = ""
    converters: tuple[str, ...] | None = None
    expectations: tuple[Expectation, ...] = ()
    budgets: tuple[Budget, ...] = ()
    rows: tuple[KnownRow, ...] = ()
    folder: Path | None = None


class Scope:
    """Resolves entries against one run's names and library versions."""

    def __init__(self, results: Results) -> None:
        run = results.run
        self._examples = dict.fromkeys(
            [*run.registered_examples, *(r.name for r in results.examples)]
        )
        self._converters = dict.fromkeys(
            [*run.registered_converters, *(c.name for c in results.converters), *results.left_out]
        )
        self._knows_all = bool(run.registered_examples and run.registered_converters)
        self._versions = {canonicalize_name(n): v for n, v in matrix.versions(results).items()}

    def cells(self, entry: Entry) -> dict[Place, int]:
        """Every cell for which the entry holds, selected or not, with how closely it names it."""
        if not all(self._in_range(*item) for item in entry.versions.items()):
            return {}
        columns = _match(entry.converters, self._converters)
        return {
            (row, column): 2 * (exact_row + exact_column) + bool(entry.versions)
            for row, exact_row in _match(entry.examples, self._examples).items()
            for column, exact_column in columns.items()
        }

    def governing(self, expectations: Iterable[Expectation]) -> dict[Place, Expectation]:
        """The entry that decides each cell: the one that names it most closely, then the last."""
        best: dict[Place, tuple[int, Expectation]] = {}
        for entry in expectations:
            for place, closeness in self.cells(entry).items():
                if place not in best or closeness >= best[place][0]:
                    best[place] = closeness, entry
        return {place: entry for place, (_, entry) in best.items()}

    def staleness(self, entry: Entry) -> str | None:
        """Why the entry can match no cell, whatever is selected. None if it can."""
        if not self._knows_all or not all(self._in_range(*i) for i in entry.versions.items()):
            return None
        if not _match(entry.examples, self._examples):
            return "No example has this name."
        if not _match(entry.converters, self._converters) and all(
            map(self.is_gone, entry.converters)
        ):
            return "No converter has this name."
        return None

    def is_gone(self, converter: str) -> bool:
        """Whether no converter of this name is registered, or made when it is named."""
        precise, _, runtime = converter.partition("@")
        base = precise.partition("+")[0]
        is_made = precise in self._converters and (
            f"{base}@{runtime}" in self._converters or runtime.replace(".", "").isdigit()
        )
        return self._knows_all and converter not in self._converters and not is_made

    def _in_range(self, library: str, wanted: str) -> bool:
        try:
            version = Version(self._versions.get(canonicalize_name(library), ""))
        except InvalidVersion:
            return False
        return SpecifierSet(wanted).contains(version, prereleases=True)


def _match(patterns: Iterable[str], names: Mapping[str, None]) -> dict[str, bool]:
    """The names that the patterns match, each with whether it was named exactly.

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
