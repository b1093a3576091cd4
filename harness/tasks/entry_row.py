"""An entry point of a row as a plain function, for `explain` to take apart."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from jaxcross.converters.base import Arrays
from jaxcross.converters.program import Program
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.trials import Trial
from jaxcross.harness.tasks.row_store import LoadedRow, load_row
from jaxcross.harness.tasks.specs import RowSpec
from jaxcross.harness.verdicts.runs import Run
from jaxcross.reports.results import CaveatKind, Fault


@dataclass(frozen=True)
class EntryRow:
    """An entry point, which takes JAX's state as further inputs. A plain model is its only one."""

    spec: RowSpec
    row: LoadedRow

    @property
    def model(self) -> FlatModel:
        """The entry point as a flat function."""
        return self.row.model.entries[self.spec.entry]

    @property
    def program(self) -> Program:
        """The entry point as converters see it."""
        return self.row.program.entries[self.spec.entry]

    @property
    def calibration(self) -> list[Arrays]:
        """The inputs that a quantiser is calibrated on."""
        return list(self.program.calibration())

    @functools.cached_property
    def trials(self) -> list[Trial]:
        """The call that the row focuses on, or else each trial's first call to the entry point."""
        return [
            Trial(call.label, [*step.inputs, *call.initial], call.held_out, step.lenient)
            for call in self._calls()
            for step in call.steps
        ]

    def _calls(self) -> Iterator[Run]:
        spec, reference = self.spec, self.row.reference
        runs = list(reference.trials.runs)
        if spec.focus:
            suite = self.row.extra.suites.get(
                CaveatKind.WEIGHTS if spec.generic else CaveatKind.PROBE
            )
            runs = [*(() if spec.generic else runs), *(suite.runs if suite else ())]
        for run in runs:
            steps = ((n, step) for n, step in enumerate(run.steps) if step.entry == spec.entry)
            yield from run.single_calls([n for n, s in steps if spec.focus in (None, s.label)][:1])


def load_entry(spec: RowSpec) -> EntryRow:
    """The entry point that a row's spec names."""
    return EntryRow(spec, load_row(spec))


def calls_of(spec: RowSpec, fault: Fault | None) -> list[RowSpec]:
    """The rows in which to look for a cell's fault.

    The search looks at the call that the fault names, or else its entry point, or else at each one.
    A plain model keeps all its trials.
    """
    trials = load_row(spec).reference.trials
    labels = {step.label for run in trials.runs for step in run.steps}
    if fault and fault.entry:
        return [
            replace(spec, entry=fault.entry, focus=fault.call if fault.call in labels else None)
        ]
    return [replace(spec, entry=entry) for entry in trials.references()]
