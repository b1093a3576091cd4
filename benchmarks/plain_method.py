"""The method that jaxcross is measured against: one process, one cell after another.

For each row it builds the model, computes JAX's outputs on the same trials and probes, and then
converts and compares with each converter in turn. A difference gets the second opinion, whose runs
it keeps for the row, as jaxcross does. Its back ends may use every core.

Usage: plain_method.py HARNESS_FILE CELLS_FILE, the second a JSON list of [row, converter].
"""

import json
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax

from jaxcross.converters.base import Arrays, Converter
from jaxcross.converters.program import Program
from jaxcross.converters.registry import new_converter
from jaxcross.harness.catalog.imports import import_file
from jaxcross.harness.catalog.registry import examples
from jaxcross.harness.models.beyond import look_beyond
from jaxcross.harness.models.choice import Chooser
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.jaxprs.disturbed import disturbed_runs
from jaxcross.harness.models.run import Original
from jaxcross.harness.models.sizes import memory_bound
from jaxcross.harness.models.trials import outline_trials
from jaxcross.harness.tasks.attempt import attempting, run_trials
from jaxcross.harness.tasks.caveats import where_finite
from jaxcross.harness.tasks.placement import with_placement
from jaxcross.harness.verdicts.judge import Verdict, judge
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.verdicts.rounding import DisturbedRuns
from jaxcross.harness.workers.machine import cores
from jaxcross.reports.results import Status


def converter(name: str) -> Converter:
    instance = new_converter(name)
    instance.threads = cores()
    return instance


class Opinions:
    """JAX's disturbed runs of one model."""

    def __init__(self, model: FlatModel) -> None:
        split = len(model.weights)
        self._runs = disturbed_runs(lambda *flat: model.apply(flat[:split], *flat[split:]))
        self._kept: dict[object, DisturbedRuns] = {}

    def verdict(self, weights: Any, reference: Reference, outputs: Sequence[Arrays]) -> Verdict:
        def runs(index: int) -> DisturbedRuns:
            trial = reference.trials[index]
            if (key := (id(weights), trial.label)) not in self._kept:
                self._kept[key] = self._runs([*weights, *trial.inputs])
            return self._kept[key]

        return judge(reference, outputs, disturbed=runs)


def check(
    name: str, program: Program, trials: Reference, probes: Reference | None, opinions: Opinions
) -> bool:
    instance, weights = converter(name), program.weights
    with (
        tempfile.TemporaryDirectory() as folder,
        attempting(instance, program, trials, Path(folder)) as done,
    ):
        with_placement(instance, done.result, Path(folder), True)
        passes = done.result.status is Status.PASS or (
            done.may_be_rounding and not opinions.verdict(weights, trials, done.outputs).fault
        )
        for index in range(len(probes.trials)) if probes and passes else ():
            probe = probes.only([index])
            if not (outputs := run_trials(instance, done.runner, probe, Path(folder)).outputs):
                break
            finite = where_finite(probe.trials[0].outputs, outputs[0])
            if opinions.verdict(weights, probe, [finite]).fault:
                break
        return passes


def main(harness_file: str, cells_file: str) -> None:
    import_file(Path(harness_file).resolve())
    cells = json.loads(Path(cells_file).read_text())
    for name in dict.fromkeys(name for _, name in cells):
        converter(name).start()
    for row in (row for example in examples().values() for row in example.rows()):
        converters = [name for row_name, name in cells if row_name == row.name]
        if not converters:
            continue
        model = FlatModel.of(examples()[row.example].build())
        try:
            program = model.program(row)
            traced = jax.make_jaxpr(program.apply)(program.weights, *program.input_specs)
            outline = outline_trials(model, program, 0, 3, (), memory_bound(traced))
            chooser = Chooser(Original(model), program, outline, print)
            chooser.choose()
        except (TypeError, ValueError) as error:
            print(f"{row.name}: {error}")
            continue
        reference = chooser.reference([str(index) for index in range(len(traced.out_avals))])
        beyond = look_beyond(chooser, reference, print)
        opinions, probes = Opinions(model), beyond.references.get("probe")
        weights = beyond.replacing(model.weights)
        for name in converters:
            # A program of its own, so that no converter reuses a stage of another's.
            passes = check(name, model.program(row), reference, probes, opinions)
            if passes and (generic := beyond.references.get("weights")):
                program = replace(model.program(row), weights=weights)
                check(name, program, generic.only([]), generic, opinions)
            print(row.name, name, passes)


if __name__ == "__main__":
    main(*sys.argv[1:])
