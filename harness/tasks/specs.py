"""The records that pass between the main process and the workers' tasks."""

from __future__ import annotations

import enum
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
        folder: Where workers keep the model for each other.
        checkpoint: The location of one step.
    """

    sources: Sources
    example: str
    folder: Path
    checkpoint: str | None = None
    checkpoint_step: int | float | None = None
    checkpoint_key: str | None = None


@dataclass(frozen=True)
class RowSpec:
    """A row with its trials.

    Attributes:
        name: The row's name in the results.
        registered: The name in the registry, which lacks the step under `--checkpoint_step=all`.
        folder: Where workers keep its trials and its reference.
        generic: Whether generic weights stand in for those that look untrained.
        entry: The entry point that `explain` takes apart. Empty for a plain model.
        focus: The label of the one call that `explain` looks at, in a trial or a probe.
        lossy: Whether the run has a lossy column, which is judged on further batches.
        lossy_only: Whether every column is such a one.
        tunes: Whether the run has a search, which needs batches of its own.
        shuffles: Whether the rows of `--inputs` are shuffled, as a lossy column needs, even one
            that is not compared.
        calibrates: Whether some column may ask for calibration runs: a lossy one, or a plugin.
        clients_only: Whether every column is a language model's client. Those are not timed beside
            JAX, and are calibrated on text alone.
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
    lossy_only: bool = False
    tunes: bool = False
    shuffles: bool = False
    calibrates: bool = True
    clients_only: bool = False
    entry: str = ""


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
    """A row crossed with a column. `folder` holds the cell's files."""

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
        """The file that holds all that the cell's tasks print."""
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
        trials: The trials' labels, as they are if JAX runs the row at every size that is wanted.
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


class Check(enum.StrEnum):
    """The parts of a cell's check. `PROBE` and `WEIGHTS` equal the kinds of their caveats."""

    TRIALS = "trials"
    THREADS = "threads"
    PROBE = "probe"
    WEIGHTS = "weights"


@dataclass(frozen=True)
class Doubt:
    """A difference from JAX that awaits the review.

    Attributes:
        file: Holds the replays that differ.
        opening: The start of the message, before the description of the difference.
        otherwise: The caveat that is left if the difference is only rounding.
        is_lossy: Whether the file is lossy, so that the review only asks if JAX repeats itself.
    """

    check: Check
    file: Path
    opening: str = ""
    otherwise: Caveat | None = None
    is_lossy: bool = False


@dataclass(frozen=True)
class CheckedCell:
    """What checking a cell tells the main process.

    Attributes:
        error: The exception behind a `convert_error`, pickled, since the main process must not
            import its class.
        imported: The digest of each of the user's files that the worker had imported.
    """

    result: CellResult
    doubts: tuple[Doubt, ...] = ()
    error: bytes | None = None
    imported: Mapping[str, str] = field(default_factory=dict)

    @property
    def needs_review(self) -> bool:
        """Whether JAX must look at a mismatch or a caveat before it stands."""
        return bool(self.doubts)


@dataclass(frozen=True)
class Interrupted:
    """A cell whose trials are judged, and the start of its caveat should its worker be lost."""

    checked: CheckedCell
    caveat: Caveat
