"""One call of a stateful row as an ordinary row, for `explain` to take apart."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace

from jaxcross.harness.models.trials import Trial, Trials
from jaxcross.harness.tasks import loaded
from jaxcross.harness.tasks.specs import RowSpec
from jaxcross.harness.tasks.stateful import row
from jaxcross.harness.verdicts.reference import Reference

_STEP = re.compile(r"trial (\d+), step (\d+) \(\w+\)")
_ENTRY = re.compile(r"n the entry point (\w+)")


def entry_rows(spec: RowSpec, message: str, name: str) -> list[RowSpec]:
    """For the call that a cell's message blames or, failing that, for each entry point.

    Each has that one call, from JAX's state, as its trial.
    """
    runs = row.load_runs(spec)
    places = [(int(trial) - 1, int(step) - 1) for trial, step in _STEP.findall(message)[-1:]]
    if not places:
        everywhere = [
            (t, s, step.entry)
            for t, run in enumerate(runs.trials)
            for s, step in enumerate(run.steps)
        ]
        wanted = _ENTRY.findall(message)[:1] or runs.rules.outputs
        places = list(
            {entry: (t, s) for t, s, entry in everywhere[::-1] if entry in wanted}.values()
        )
    found = []
    for trial, index in places:
        run = runs.trials[trial]
        step, states = run.steps[index], itertools.islice(run.states(), index, None)
        inputs = [*step.inputs, *(leaf.copy() for leaf in next(states))]
        folder = spec.folder / f"{name}-{step.entry}"
        folder.mkdir()
        own = replace(spec, model=replace(spec.model, entry=step.entry), folder=folder)
        paths, whole = (
            [*runs.rules.outputs[step.entry], *runs.rules.state],
            [*step.outputs, *next(states)],
        )
        reference = Reference.of(
            paths, [(step.label, inputs, whole)], runs.rules.rtol, runs.rules.atol
        )
        loaded.keep(own, Trials([Trial(step.label, inputs)], [inputs]), reference)
        found.append(own)
    return found
