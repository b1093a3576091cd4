"""What passes between the search, in the main process, and its workers."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from pathlib import Path

from jaxcross.harness.tasks.specs import RowSpec
from jaxcross.reports.results import Accuracy, CellResult, Culprit

SCRIPT_FILE = "repro.py"
# Stands for an error that no tolerance measures, such as a wrong integer or a NaN.
_UNMEASURED = 1e9


class View(enum.Enum):
    """What counts as one operation."""

    PRIMITIVES = enum.auto()  # A nested call is replaced by its primitives.
    API_CALLS = enum.auto()  # As PRIMITIVES, but a call of a `jax.numpy` function stays whole.
    EQUATIONS = enum.auto()  # The jaxpr as it is.


@dataclass(frozen=True)
class JaxprScope:
    """A list of operations: a row's whole program, or the body of a loop, branch or call in it.

    Attributes:
        path: For each level of nesting, the index of the operation and that of its body.
    """

    row: RowSpec
    view: View = View.PRIMITIVES
    path: tuple[tuple[int, int], ...] = ()

    @property
    def inlined(self) -> bool:
        """Whether nested calls are opened."""
        return self.view is not View.EQUATIONS


@dataclass(frozen=True)
class Operation:
    """An operation, as far as the search needs to know it.

    Attributes:
        needs: The indices of the operations whose results this one reads.
        bodies: The number of its bodies that can be searched.
        primitives: The names of its primitive and of all the primitives in its bodies.
        varies: Whether it gives a float that depends on the inputs and reaches the outputs.
    """

    culprit: Culprit
    needs: tuple[int, ...]
    bodies: int
    primitives: frozenset[str]
    varies: bool


@dataclass(frozen=True)
class Recording:
    """The values that JAX computed in a scope.

    Attributes:
        file: Where the values are stored.
        labels: The name of each sample, which is a trial, or one step of a loop in a trial.
        digest: Tells whether another process traces the same operations.
        reached: False for a body that no trial runs, whose values are then made up.
    """

    scope: JaxprScope
    file: Path
    labels: tuple[str, ...]
    digest: str
    operations: tuple[Operation, ...]
    reached: bool = True


@dataclass(frozen=True)
class Cut:
    """Some operations of a scope, to be converted on their own.

    Attributes:
        values: The file of a `Recording`.
        operations: The indices of the operations, in order.
        inside: The primitives to wrap the piece in, the outermost first, such as `scan`.
        inputs_only: Keeps the inputs and leaves the operations out, as a control.
        static: Fixes the symbolic dimensions at the first sample's sizes.
        watched: If given, the outputs are the results of these operations.
    """

    scope: JaxprScope
    values: Path
    digest: str
    operations: tuple[int, ...]
    inside: tuple[str, ...] = ()
    inputs_only: bool = False
    static: bool = False
    watched: tuple[int, ...] = ()


@dataclass(frozen=True)
class PieceResult:
    """What came of converting and running a piece.

    Attributes:
        result: The verdict, as if the piece were a cell.
        inputs: The dtypes and shapes of the piece's inputs.
        has_weights: Whether it holds weights, or other floats that are the same in every trial.
            After a crash or a hang that is not known, and it may.
        errors: For each watched operation, its error as a multiple of the tolerance.
        traced: From `try_patched`, the operations of the converter's own trace, if it got so far.
    """

    result: CellResult
    needs_review: bool = False
    inputs: str = ""
    symbolic: bool = False
    has_weights: bool = True
    errors: tuple[float, ...] = ()
    traced: tuple[TracedOperation, ...] | None = None


@dataclass(frozen=True)
class ScriptSpec:
    """How to write a reproducer.

    Attributes:
        sample: The index of the sample that it runs.
        about: The paragraphs of the comment at its top.
        standalone: Whether it calls the back end itself, rather than jaxcross's converter.
    """

    folder: Path
    sample: int
    about: tuple[str, ...]
    standalone: bool


@dataclass(frozen=True)
class TracedOperation:
    """An operation in the model as a converter's own patches trace it.

    Attributes:
        step: Operations that one call in the user's code made share this number.
    """

    culprit: Culprit
    step: int


def error_ratio(accuracy: Accuracy | None) -> float:
    """An error as a multiple of what is allowed: the tolerance, or a lossy converter's noise."""
    if accuracy is None:
        return _UNMEASURED
    if accuracy.min_snr_db is not None and accuracy.snr_db is not None:
        return float(min(10 ** ((accuracy.min_snr_db - accuracy.snr_db) / 20), _UNMEASURED))
    return min(accuracy.error_ratio or 0.0, _UNMEASURED)
