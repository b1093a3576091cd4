"""Repeating each entry point's largest call on several threads, from JAX's state."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from jaxcross.converters.base import Arrays
from jaxcross.converters.stateful import Session
from jaxcross.harness.tasks.specs import CellSpec, CheckedCell
from jaxcross.harness.tasks.stateful import row, sessions
from jaxcross.harness.tasks.threads import Call, largest_of, repeated
from jaxcross.harness.verdicts.reference import Expectation, Reference
from jaxcross.reports.results import Caveat, CaveatKind


def repeat_calls(
    spec: CellSpec, column: sessions.Column, runs: row.Runs, checked: CheckedCell
) -> CheckedCell:
    """The cell once that is done, with what the trials left unchecked as caveats.

    The column must have loaded its files.
    """
    assert column.session is not None
    count, result = len(runs.rules.state), checked.result
    gaps = (Caveat(CaveatKind.UNCHECKED, message) for message in runs.unchecked)
    checked = replace(checked, result=replace(result, caveats=(*result.caveats, *gaps)))

    def calling(session: Session) -> Call:
        def call(trial: Expectation) -> Arrays:
            own = len(trial.inputs) - count
            session.set_state([x.copy() for x in trial.inputs[own:]])
            outputs = sessions.call(session, replace(trial, inputs=trial.inputs[:own]))
            return [*outputs, *session.get_state()]

        return call

    def reopen(threads: int) -> Call:
        return calling(column.load_again(spec.artifact_dir, threads))

    trials = [(each, each.trials[0].entry in runs.scatters) for each in _largest_calls(runs)]
    return repeated(spec, column.converter, checked, trials, calling(column.session), reopen)


def _largest_calls(runs: row.Runs) -> Iterator[Reference]:
    """Each as a trial of its entry point, with the state among its inputs and its outputs."""
    rules = runs.rules
    for entry, paths in rules.outputs.items():
        calls = [
            (run, index, step)
            for run in runs.trials
            for index, step in enumerate(run.steps)
            if step.entry == entry
        ]
        if not calls:
            continue
        run, index, step = calls[largest_of([step for _, _, step in calls])]
        states = itertools.islice(run.states(), index, index + 2)
        before, after = ([leaf.copy() for leaf in state] for state in states)
        whole = step.label, [*step.inputs, *before], [*step.outputs, *after]
        reference = Reference.of([*paths, *rules.state], [whole], rules.rtol, rules.atol)
        (trial,) = reference.trials
        tolerances = [*step.tolerances, *trial.tolerances[len(paths) :]]
        trial = replace(trial, tolerances=tolerances, lenient=step.lenient, entry=entry)
        yield replace(reference, trials=[trial])
