"""What passes between the search, in the main process, and the workers that probe for it."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from pathlib import Path

from jaxcross.harness.tasks.specs import RowSpec
from jaxcross.reports.results import CellResult, Culprit

SCRIPT_FILE = "repro.py"
# In a search's folder: a list of `Seen`. It is a file so that it outlives a worker that crashes.
SEEN_FILE = "seen.pickle"


class View(enum.Enum):
    """What counts as one operation."""

    PRIMITIVES = enum.auto()  # Those of a nested call stand in the place of the call.
    API_CALLS = enum.auto()  # Likewise, but a call of `jax.numpy` or its kin stays one call.
    EQUATIONS = enum.auto()  # The jaxpr as it is.


@dataclass(frozen=True)
class Scope:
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
        needs: The operations whose results it reads.
        bodies: How many bodies it has that can be searched.
        primitives: Its own, and those in its bodies.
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
        file: Holds them.
        labels: Names each sample: a trial, or one step of a loop in a trial.
        digest: Tells whether another process traces the same operations.
        reached: False for a body that no trial runs, whose values are then made up.
    """

    scope: Scope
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
        operations: Their indices, in order.
        inside: The primitives to wrap them in, the outermost first, such as `scan`.
        hollow: Keeps their inputs but leaves the operations out, as a control.
        static: Fixes the symbolic dimensions at the first sample's sizes.
        watched: If given, the outputs are the results of these operations.
    """

    scope: Scope
    values: Path
    digest: str
    operations: tuple[int, ...]
    inside: tuple[str, ...] = ()
    hollow: bool = False
    static: bool = False
    watched: tuple[int, ...] = ()


@dataclass(frozen=True)
class Probed:
    """What came of converting and running a piece.

    Attributes:
        result: As if the piece were a cell.
        inputs: The dtypes and shapes of its inputs.
        weighted: Whether it holds weights, or other floats that are the same in every trial.
            After a crash or a hang that is not known, and it may.
        errors: For each watched operation, its error as a multiple of the tolerance.
    """

    result: CellResult
    needs_review: bool = False
    inputs: str = ""
    symbolic: bool = False
    weighted: bool = True
    errors: tuple[float, ...] = ()


@dataclass(frozen=True)
class Script:
    """How to write a reproducer.

    Attributes:
        sample: The index of the sample that it runs.
        about: The lines that open it.
        standalone: Whether it calls the back end itself, rather than jaxcross's converter.
    """

    folder: Path
    sample: int
    about: tuple[str, ...]
    standalone: bool


@dataclass(frozen=True)
class Seen:
    """An operation in the model as a converter's own patches trace it.

    Attributes:
        step: Operations that one call in the user's code made share this number.
    """

    culprit: Culprit
    step: int
