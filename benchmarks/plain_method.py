"""The method that jaxcross is measured against: one process, one cell after another.

For each row it builds the model, computes JAX's outputs on the same trials and probes, and then
converts and compares with each converter in turn. Its back ends may use every core.

Usage: plain_method.py HARNESS_FILE CELLS_FILE, the second a JSON list of [row, converter].
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import jax

from jaxcross.converters.base import Converter
from jaxcross.converters.program import Program
from jaxcross.converters.registry import converter_class
from jaxcross.harness.catalog.imports import import_file
from jaxcross.harness.catalog.registry import examples
from jaxcross.harness.models.beyond import look_beyond
from jaxcross.harness.models.choice import Chooser
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.run import Original
from jaxcross.harness.models.sizes import memory_bound
from jaxcross.harness.models.trials import outline_trials
from jaxcross.harness.tasks.attempt import attempting, judged, run_trials
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.workers.machine import cores
from jaxcross.reports.results import Status


def converter(name: str) -> Converter:
    instance = converter_class(name)()
    instance.threads = cores()
    return instance


def check(name: str, program: Program, trials: Reference, probes: Reference | None) -> Status:
    instance = converter(name)
    with (
        tempfile.TemporaryDirectory() as folder,
        attempting(instance, program, trials, Path(folder)) as done,
    ):
        if probes and done.runner and done.result.status is Status.PASS:
            probed = run_trials(instance, done.runner, probes, Path(folder))
            if probed.outputs:
                judged(instance, probed, probes)
        return done.result.status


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
        for name in converters:
            # A program of its own, so that no converter reuses a stage of another's.
            status = check(name, model.program(row), reference, beyond.references.get("probe"))
            if status is Status.PASS and (generic := beyond.references.get("weights")):
                weights = beyond.replacing(model.weights)
                check(name, replace(model.program(row), weights=weights), generic, None)
            print(row.name, name, status)


if __name__ == "__main__":
    main(*sys.argv[1:])
