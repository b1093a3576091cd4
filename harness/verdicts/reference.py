"""What a converted model is held against: the trials, and JAX's outputs on them."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxcross.harness.verdicts.tolerance import Array, Tolerance, is_float, tolerances, widen


@dataclass(frozen=True)
class Expectation:
    """One trial, with JAX's outputs and the tolerance of each.

    Attributes:
        label: Names the trial in messages, such as `trial 2 (b=1)`.
        lenient: Whether jaxcross drew the inputs. An element on which JAX then overflows, or is
            mostly rounding, says nothing.
        labels: What `--inputs` gives for a metric.
        entry: The entry point that is called, if the model is stateful.
    """

    label: str
    inputs: Sequence[Array]
    outputs: Sequence[Array]
    tolerances: Sequence[Tolerance]
    lenient: bool = False
    labels: Array | None = None
    entry: str = ""


@dataclass(frozen=True)
class Reference:
    """Everything that JAX computed for one row.

    Attributes:
        paths: The pytree path of each output.
        final: Whether the user set a tolerance, so that no second opinion is asked.
        derived: The places of the integer outputs that come from floats.
        unchecked: For each check that these trials could not make, the message of its caveat.
    """

    paths: Sequence[str]
    trials: Sequence[Expectation]
    final: bool = False
    derived: frozenset[int] = frozenset()
    unchecked: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        paths: Sequence[str],
        runs: Sequence[tuple[str, Sequence[Array], Sequence[Array]]],
        rtol: float | None = None,
        atol: float | None = None,
        lenient: Container[str] = (),
    ) -> Reference:
        """Builds it from each trial's label, inputs and outputs. `lenient` holds labels."""
        by_output = [
            tolerances([outputs[index] for _, _, outputs in runs], rtol, atol)
            for index in range(len(paths))
        ]
        trials = [
            Expectation(*run, [per_trial[index] for per_trial in by_output], run[0] in lenient)
            for index, run in enumerate(runs)
        ]
        return cls(paths, trials, final=rtol is not None or atol is not None)

    def only(self, indices: Sequence[int]) -> Reference:
        """The same reference with some of its trials."""
        return replace(self, trials=[self.trials[index] for index in indices])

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

    def weaknesses(self) -> Iterator[str]:
        """Says why agreeing with this reference would prove little."""
        if nan := self.all_nan:
            yield f"Weak check: JAX's {', '.join(nan)} is all NaN."
        if self.is_unchanging:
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
