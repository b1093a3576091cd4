"""Packaging a cell that has passed, in a worker that can load its row."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import jax

from jaxcross.converters.columns.own import OwnColumn
from jaxcross.converters.registry import converter_class
from jaxcross.converters.signature import Names
from jaxcross.harness.packaging.package import write_package
from jaxcross.harness.packaging.spec import PackageSpec
from jaxcross.harness.tasks import loaded
from jaxcross.harness.tasks.identity import tensors
from jaxcross.harness.tasks.specs import RowSpec
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import Accuracy, CellResult, CheckpointInfo


def package_cell(
    spec: RowSpec,
    cell: CellResult,
    artifact: Path,
    checkpoint: CheckpointInfo | None,
    versions: Mapping[str, str],
    destination: Path,
) -> str | None:
    """Writes the cell's package, or says why it has none."""
    converter = converter_class(cell.converter)
    template = converter.package_template
    if template is None:
        return "the converter has no package_template."
    stage("writing the package")
    row, trials = loaded.load_row(spec), loaded.load_reference(spec)
    program, accuracy = row.program, cell.accuracy or Accuracy()
    if accuracy.min_snr_db is not None:
        trials = trials.only([i for i, t in enumerate(row.trials.trials) if t.after_calibration])
    output_specs = jax.eval_shape(program.apply, program.weights, *program.input_specs)
    package = PackageSpec(
        row=cell.example,
        converter=cell.converter,
        template=template,
        artifact=artifact,
        inputs=tensors(program.input_paths, program.input_specs),
        outputs=tensors(trials.paths, output_specs),
        trials=trials.trials,
        accuracy=accuracy,
        constraints=program.constraints,
        checkpoint=checkpoint,
        versions=versions,
        notes=cell.notes,
        caveats=cell.caveats,
        names=converter.names(program) if issubclass(converter, OwnColumn) else Names(),
    )
    write_package(package, destination)
    return None
