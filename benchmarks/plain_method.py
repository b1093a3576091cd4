"""The method that jaxcross is measured against: one process, one cell after another.

For each row it builds the model, computes JAX's outputs on the same trials, and then converts and
compares with each converter in turn. Usage: plain_method.py HARNESS_FILE PREFIX CONVERTER...
"""

import sys
import tempfile
from pathlib import Path

from jaxcross.converters.registry import converter_class
from jaxcross.harness.catalog.imports import import_file
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.registry import examples
from jaxcross.harness.models.run import jitted
from jaxcross.harness.models.trials import draw_trials
from jaxcross.harness.stages.cell import attempt
from jaxcross.harness.verdicts.reference import Reference


def main(harness_file: str, prefix: str, *converters: str) -> None:
    import_file(Path(harness_file).resolve())
    for name in converters:
        converter_class(name)().start()
    rows = [row for e in examples().values() for row in e.rows() if row.name.startswith(prefix)]
    for row in rows:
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
                done = attempt(converter_class(name)(), model.program(row), reference, Path(folder))
            print(row.name, name, done.result.status)


if __name__ == "__main__":
    main(*sys.argv[1:])
