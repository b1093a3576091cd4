"""The method that jaxcross is measured against: one process, one cell after another.

For each row it builds the model, computes JAX's outputs on the same trials and probes, and then
converts and compares with each converter in turn. A difference gets the second opinion, whose runs
it keeps for the row, as jaxcross does. Its back ends may use every core.

Usage: plain_method.py HARNESS_FILE CELLS_FILE, the second a JSON list of [row, converter].
"""

import contextlib
import functools
import json
import sys
import tempfile
from pathlib import Path

import jax

from jaxcross.converters.base import Converter
from jaxcross.converters.registry import new_converter
from jaxcross.converters.stateful import PLAIN, StatefulProgram
from jaxcross.harness.catalog.imports import import_file
from jaxcross.harness.catalog.registry import examples
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.jaxprs.disturbed import disturbed_runs
from jaxcross.harness.models.runs.extra_checks import extra_checks
from jaxcross.harness.models.runs.recording import Recorder
from jaxcross.harness.models.runs.reference import RecordedTrials, row_reference
from jaxcross.harness.models.runs.script_choice import script_for
from jaxcross.harness.tasks.attempt import convert_and_load, run_suite
from jaxcross.harness.tasks.conversion import Conversion
from jaxcross.harness.tasks.outlining import outlines_of
from jaxcross.harness.tasks.placement import with_placement
from jaxcross.harness.verdicts.rounding import DisturbedRuns
from jaxcross.harness.verdicts.runs import Run, Suite
from jaxcross.harness.workers.machine import cores


def converter(name: str) -> Converter:
    instance = new_converter(name)
    instance.threads = cores()
    return instance


class Opinions:
    """JAX's disturbed runs of one model."""

    def __init__(self, model: Model) -> None:
        function, split = model.entries[PLAIN], len(model.weights)
        self._runs = disturbed_runs(lambda *flat: function.apply(flat[:split], *flat[split:]))
        self._kept: dict[int, DisturbedRuns] = {}

    def runs(self, program: StatefulProgram, run: Run, index: int) -> DisturbedRuns:
        step = run.steps[index]
        if id(step) not in self._kept:
            self._kept[id(step)] = self._runs([*program.entries[PLAIN].weights, *step.inputs])
        return self._kept[id(step)]


def check(name: str, program: StatefulProgram, suites: list[Suite], opinions: Opinions) -> int:
    """Counts the suites that pass, up to the first that does not."""
    instance, disturb = converter(name), functools.partial(opinions.runs, program)
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Conversion(instance, program)) as conversion,
    ):
        done = convert_and_load(conversion, Path(folder))
        with_placement(instance, done.result, Path(folder), True)
        for passed, suite in enumerate(suites):
            replayed = run_suite(instance, done, suite, Path(folder)).replayed
            if not replayed or replayed.verdict(disturb).fault:
                return passed
        return len(suites)


def one_by_one(suite: Suite | None) -> list[Suite]:
    return [suite.with_runs([run]) for run in suite.runs] if suite else []


def main(harness_file: str, cells_file: str) -> None:
    import_file(Path(harness_file).resolve())
    cells = json.loads(Path(cells_file).read_text())
    for name in dict.fromkeys(name for _, name in cells):
        converter(name).start()
    for row in (row for example in examples().values() for row in example.rows()):
        converters = [name for row_name, name in cells if row_name == row.name]
        if not converters:
            continue
        model = Model.of(examples()[row.example].build())
        try:
            program = model.program(row)
            plain = program.entries[PLAIN]
            traced = jax.make_jaxpr(plain.apply)(plain.weights, *plain.input_specs)
            outlines = outlines_of(model, program, 0, 3, {}, {PLAIN: traced})
            script = script_for(Recorder(model, program, outlines, print), 0, 3)
            recorded = RecordedTrials.of(script)
        except (TypeError, ValueError) as error:
            print(f"{row.name}: {error}")
            continue
        paths = {PLAIN: [str(index) for index in range(len(traced.out_avals))]}
        reference = row_reference(script, recorded, script.calibration(), paths)
        extra, opinions = extra_checks(script.recorder, reference), Opinions(model)
        suites = [reference.trials, *one_by_one(extra.suites.get("probe"))]
        for name in converters:
            # A program of its own, so that no converter reuses a stage of another's.
            passes = check(name, model.program(row), suites, opinions) > 0
            if passes and (generic := one_by_one(extra.suites.get("weights"))):
                check(name, extra.generic.applied_to(model).program(row), generic, opinions)
            print(row.name, name, passes)


if __name__ == "__main__":
    main(*sys.argv[1:])
