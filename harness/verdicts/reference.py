"""What a converted model is held against: the trials, and JAX's outputs on them."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from jaxcross.harness.verdicts.tolerance import Array, Tolerance, is_float, tolerances, widen
from jaxcross.reports.results import Fault, FaultKind


@dataclass(frozen=True)
class Expectation:
    """A call, with JAX's outputs and the tolerance of each.

    Attributes:
        label: Names the call in messages, such as `trial 2 (b=1)`.
        lenient: Whether jaxcross drew the inputs. An element on which JAX then overflows, or is
            mostly rounding, says nothing.
        labels: What `--inputs` gives for a metric.
        entry: The entry point that is called. Empty for a plain model.
        trial: The label of the run that the call is a step of. Empty for a plain model.
        step: The call's number in that run, from 1.
        state_tolerances: The tolerance of what the call writes to each leaf of the state.
        typical: Whether the inputs are like the model's real ones. A metric sees only such calls.
    """

    label: str
    inputs: Sequence[Array]
    outputs: Sequence[Array]
    tolerances: Sequence[Tolerance]
    lenient: bool = False
    labels: Array | None = None
    entry: str = ""
    trial: str = ""
    step: int | None = None
    state_tolerances: Sequence[Tolerance] = ()
    typical: bool = True

    def fault(self, kind: FaultKind, detail: str = "", output: str = "") -> Fault:
        """A fault in this call."""
        return Fault(kind, detail, self.trial or self.label, self.step, self.entry, output)


@dataclass(frozen=True)
class Reference:
    """JAX's outputs on some calls of one function.

    Attributes:
        paths: The pytree path of each output.
        final: Whether the user set a tolerance, so that no second opinion is asked.
        derived: The places of the integer outputs that come from floats.
        partial: The places of the state's leaves of which only the written elements are given.
        subject: What messages call the model that is compared with JAX.
        suggests_tolerance: Whether a mismatch says which tolerance would pass.
    """

    paths: Sequence[str]
    trials: Sequence[Expectation]
    final: bool = False
    derived: frozenset[int] = frozenset()
    partial: frozenset[int] = frozenset()
    subject: str = "the converted model"
    suggests_tolerance: bool = True

    @classmethod
    def of(
        cls,
        paths: Sequence[str],
        runs: Sequence[tuple[str, Sequence[Array], Sequence[Array]]],
        rtol: float | None = None,
        atol: float | None = None,
        lenient: Container[str] = (),
    ) -> Reference:
        """Takes each trial's label, inputs and outputs, and the labels of the `lenient` ones."""
        by_output = [
            tolerances([outputs[index] for _, _, outputs in runs], rtol, atol)
            for index in range(len(paths))
        ]
        trials = [
            Expectation(*run, [per_trial[index] for per_trial in by_output], run[0] in lenient)
            for index, run in enumerate(runs)
        ]
        return cls(paths, trials, final=rtol is not None or atol is not None)

    def describe(self, output: int) -> str:
        """Names an output in a message."""
        path = self.paths[output]
        return f"what the call wrote to {path}" if output in self.partial else path

    @property
    def all_nan(self) -> list[str]:
        """The paths of the outputs that are NaN throughout every trial."""
        columns = zip(*(trial.outputs for trial in self.trials), strict=True)
        return [path for path, runs in zip(self.paths, columns, strict=True) if _all_nan(runs)]

    @property
    def is_unchanging(self) -> bool:
        """Whether there are several trials, and JAX gives the same numbers in all of them."""
        columns = zip(*(trial.outputs for trial in self.trials), strict=True)
        several = len(self.trials) > 1
        return several and all(map(_unchanging, columns)) and len(self.all_nan) < len(self.paths)


def weaknesses(references: Collection[Reference]) -> Iterator[str]:
    """Says why agreeing with these references, one for each entry point, would prove little."""
    if nan := [path for each in references for path in each.all_nan]:
        yield f"Weak check: JAX's {', '.join(nan)} is all NaN."
    answering = [each for each in references if each.paths]
    if answering and all(each.is_unchanging for each in answering):
        yield (
            "Weak check: JAX's outputs are the same on every trial. "
            "If other inputs would change them, give the harness a `sample` function."
        )


def _all_nan(runs: Sequence[Array]) -> bool:
    if not is_float(runs[0].dtype) or not any(run.size for run in runs):
        return False
    return all(np.isnan(widen(run)).all() for run in runs)


def _unchanging(runs: Sequence[Array]) -> bool:
    """Whether an output is the same in every trial or, where sizes differ, only repeats itself."""
    if all(run.shape == runs[0].shape for run in runs):
        return all(run.tobytes() == runs[0].tobytes() for run in runs)
    values = [np.unique(widen(run)).tobytes() for run in runs]
    return len(set(values)) == 1
