"""The records of a baseline file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from jaxcross.reports.former_names import FORMER_NAMES
from jaxcross.reports.results import Status
from jaxcross.reports.signatures import TensorText


@dataclass(frozen=True, kw_only=True)
class CellEntry:
    """What `[[expect]]` and `[[budget]]` entries share: the cells that they apply to.

    Attributes:
        line: The line of the file at which the entry starts.
        examples: Names or globs, as are `converters`.
        versions: The range of each library's versions for which the entry holds.
    """

    line: int
    examples: tuple[str, ...]
    converters: tuple[str, ...]
    versions: Mapping[str, str] = field(default_factory=dict)
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class ExpectEntry(CellEntry):
    """An `[[expect]]` entry: the statuses that its cells may have, and the caveats of a pass."""

    statuses: tuple[Status, ...]
    caveats: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class BudgetEntry(CellEntry):
    """A `[[budget]]` entry: limits on its cells' measurements."""

    max_artifact_bytes: int | None = None
    min_snr_db: float | None = None
    max_jax_ratio: float | None = None
    max_metric_drop: float | None = None
    max_fallbacks: int | None = None
    max_arena_bytes: int | None = None
    max_flash_bytes: int | None = None


@dataclass(frozen=True, kw_only=True)
class RowEntry:
    """A `[[row]]` entry: a row that must not vanish, and its signature.

    Attributes:
        harness_file: The file that gives the row, from the baseline's folder. Empty if built in.
        default: Whether a run with no filter has the row.
        inputs: The row's inputs, or None if they are not recorded. `outputs` likewise.
    """

    line: int
    example: str
    harness_file: str = ""
    default: bool = True
    inputs: tuple[TensorText, ...] | None = None
    outputs: tuple[TensorText, ...] | None = None


@dataclass(frozen=True)
class Baseline:
    """A baseline file.

    Attributes:
        name: The file's path, for messages.
        converters: The columns that must not drop out. None if the file has no such list.
        folder: The folder that holds the file, if that is on this machine.
    """

    name: str = ""
    text: str = ""
    converters: tuple[str, ...] | None = None
    expectations: tuple[ExpectEntry, ...] = ()
    budgets: tuple[BudgetEntry, ...] = ()
    rows: tuple[RowEntry, ...] = ()
    folder: Path | None = None

    @property
    def cell_entries(self) -> tuple[CellEntry, ...]:
        """The `[[expect]]` and `[[budget]]` entries."""
        return (*self.expectations, *self.budgets)

    @property
    def has_former_names(self) -> bool:
        """Whether it names any column as an earlier release did."""
        named = (name for entry in self.cell_entries for name in entry.converters)
        return not FORMER_NAMES.keys().isdisjoint([*(self.converters or ()), *named])
