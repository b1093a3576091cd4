"""The method that jaxcross is measured against: one process, one cell after another.

For each row it builds the model, computes JAX's outputs on the same trials, and then converts and
compares with each converter in turn. Its back ends may use every core.

Usage: plain_method.py HARNESS_FILE CELLS_FILE, the second a JSON list of [row, converter].
"""

import json
import sys
import tempfile
from pathlib import Path

from jaxcross.converters.base import Converter
from jaxcross.converters.registry import converter_class
from jaxcross.harness.catalog.imports import import_file
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.registry import examples
from jaxcross.harness.models.run import jitted
from jaxcross.harness.models.trials import draw_trials
from jaxcross.harness.stages.cell import attempt
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.workers.machine import cores


def converter(name: str) -> Converter:
    instance = converter_class(name)()
    instance.threads = cores()
    return instance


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
            program, run = model.program(row), jitted(model)
            trials = draw_trials(model, program, seed=0, count=3).trials
            runs = [(trial.label, trial.inputs, run(trial.inputs)) for trial in trials]
        except (TypeError, ValueError) as error:
            print(f"{row.name}: {error}")
            continue
        reference = Reference.of([str(index) for index in range(len(runs[0][2]))], runs)
        for name in converters:
            with tempfile.TemporaryDirectory() as folder:
                # A program of its own, so that no converter reuses a stage of another's.
                done = attempt(converter(name), model.program(row), reference, Path(folder))
            print(row.name, name, done.result.status)


if __name__ == "__main__":
    main(*sys.argv[1:])
