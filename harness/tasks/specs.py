"""The things that tasks are about. They pass from the main process to workers, and back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxcross.harness.catalog.sources import Sources
from jaxcross.reports.results import Caveat, CellResult, ModelInfo, Signature

# JAX's own work on a row is no converter's doing, so a short `--timeout` does not cut it off.
MIN_MODEL_SECONDS = 60.0


@dataclass(frozen=True)
class ModelSpec:
    """An example with one set of weights.

    Attributes:
        folder: Where workers keep it for each other.
        checkpoint: The location of one step.
        entry: If set, the model is this entry point of a stateful one, with the state as inputs.
    """

    sources: Sources
    example: str
    folder: Path
    checkpoint: str | None = None
    checkpoint_step: int | float | None = None
    checkpoint_key: str | None = None
    entry: str | None = None


@dataclass(frozen=True)
class RowSpec:
    """A row with its trials.

    Attributes:
        name: Its name in the results.
        registered: Its name in the registry, which lacks the step under `--checkpoint_step=all`.
        folder: Where workers keep its trials and its reference.
        generic: Whether generic weights stand in for those that look untrained.
        focus: The label of a probe or trial that stands in for all its trials.
        lossy: Whether the run has a lossy column, which is judged on further batches.
        tunes: Whether it has a search, which needs batches of its own.
        shuffles: Whether the rows of `--inputs` are shuffled, as a lossy column needs, even one
            that is not compared.
    """

    name: str
    registered: str
    model: ModelSpec
    folder: Path
    seed: int
    trials: int
    inputs: str | None = None
    generic: bool = False
    focus: str | None = None
    lossy: bool = False
    tunes: bool = False
    shuffles: bool = False

    @property
    def runs_file(self) -> Path:
        """Holds the trials of a stateful row."""
        return self.folder / "runs.pickle"

    @property
    def is_stateful(self) -> bool:
        """Known once the row has been traced."""
        return self.runs_file.exists()


@dataclass(frozen=True)
class SearchSpec:
    """What a search must keep to. `max_drop` stands in for the metric's own."""

    seconds: float
    max_drop: float | None = None
    max_bytes: int | None = None


@dataclass(frozen=True)
class ColumnSpec:
    """A converter with its options. `sharers` counts the run's columns that start from its file."""

    sources: Sources
    name: str
    options: tuple[tuple[str, Any], ...] = ()
    threads: int = 1
    sharers: int = 0
    search: SearchSpec | None = None
    compare: bool = True


@dataclass(frozen=True)
class CellSpec:
    """A row crossed with a column. `folder` is for its files."""

    row: RowSpec
    column: ColumnSpec
    folder: Path
    timeout: float

    @property
    def artifact_dir(self) -> Path:
        """Where the converter writes."""
        return self.folder / "artifact"

    @property
    def log(self) -> Path:
        """All that its tasks print."""
        return self.folder / "cell.log"


@dataclass(frozen=True)
class ModelIdentity:
    """A model's digests, and those of the user's files that building it used."""

    info: ModelInfo
    code: Mapping[str, str]


@dataclass(frozen=True)
class RowIdentity:
    """A row's signature, and the digests of `--inputs` and of the user's files in its trace."""

    signature: Signature
    inputs_digest: str
    code: Mapping[str, str]


@dataclass(frozen=True)
class BuiltModel:
    """What building a model tells the main process."""

    weight_bytes: int
    weights_digest: str
    checkpoint_digest: str | None = None
    notes: tuple[str, ...] = ()
    identity: ModelIdentity | None = None


@dataclass(frozen=True)
class TracedRow:
    """What tracing a row tells the main process.

    Attributes:
        trials: Their labels, as they are if JAX runs the row at every size that is wanted.
        digest: Covers the program, the trials and the tolerances. None if it cannot be cached.
        files: The user's source files that the program was traced from.
        constant_bytes: The size of the arrays that the program closes over.
        caches_lossy: False where a lossy cell depends on code that no digest covers, as a metric.
    """

    trials: tuple[str, ...]
    digest: str | None
    operations: int
    files: tuple[str, ...]
    constant_bytes: int = 0
    identity: RowIdentity | None = None
    caches_lossy: bool = True


@dataclass(frozen=True)
class CheckedCell:
    """What checking a cell tells the main process.

    Attributes:
        needs_review: Whether JAX must look at a mismatch or a caveat before it stands.
        imported: The digest of each of the user's files that the worker had imported.
    """

    result: CellResult
    needs_review: bool = False
    imported: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Interrupted:
    """A cell whose trials are judged, and the start of its caveat should its worker be lost."""

    checked: CheckedCell
    caveat: Caveat
