"""Packaging a cell that has passed, in a worker that can load its row."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import jax

from jaxcross.converters.base import Converter
from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.converters.loaders.layout import SIGNATURE
from jaxcross.converters.runtimes.hosts.host import ScriptLoader
from jaxcross.converters.runtimes.hosts.remote import RemoteHost
from jaxcross.converters.signature import Names
from jaxcross.harness.models.stateful.flat import FlatStateful
from jaxcross.harness.packaging.package import write_package
from jaxcross.harness.packaging.size_checks import size_checks
from jaxcross.harness.packaging.spec import PackageSpec
from jaxcross.harness.tasks import loaded
from jaxcross.harness.tasks.handover import load_any
from jaxcross.harness.tasks.identity import tensors
from jaxcross.harness.tasks.specs import ColumnSpec, RowSpec
from jaxcross.harness.tasks.start import make_converter
from jaxcross.harness.tasks.stateful.row import load_runs
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import Accuracy, CellResult, CheckpointInfo
from jaxcross.reports.words import lossy_lines

_MOST_CALLS = 24  # Of a stateful model's first trial, for its test.


def package_cell(
    spec: RowSpec,
    column: ColumnSpec,
    cell: CellResult,
    artifact: Path,
    checkpoint: CheckpointInfo | None,
    versions: Mapping[str, str],
    destination: Path,
) -> str | None:
    """Writes the cell's package, or says why it has none."""
    converter = make_converter(column)
    template = _template(converter, artifact)
    if template is None:
        return "the converter has no package_template."
    stage("writing the package")
    package = PackageSpec(
        cell.example,
        cell.converter,
        template,
        artifact,
        inputs=(),
        outputs=(),
        trials=(),
        accuracy=cell.accuracy or Accuracy(),
        checkpoint=checkpoint,
        versions=versions,
        notes=(*lossy_lines(cell), *cell.notes),
        caveats=cell.caveats,
    )
    if isinstance(converter, ColumnConverter) and isinstance(converter.host, RemoteHost):
        package = _for_runtime(converter, replace(package, is_remote=True))
    if not isinstance(model := load_any(spec.model), FlatStateful):
        write_package(_plain(spec, converter, package), destination)
    elif isinstance(converter, ColumnConverter):
        write_package(_stateful(spec, model, package), destination)
    else:
        return "a stateful model is packaged only from jaxcross's own columns."
    return None


def _template(converter: Converter, artifact: Path) -> str | Path | None:
    if not isinstance(converter, ColumnConverter):
        return converter.package_template
    loader = converter.host.for_package(artifact, converter.settings)
    if isinstance(loader, ScriptLoader):
        return "web" if loader.in_browser else "tfjs"
    name = Path(loader.module.__file__).stem
    return {"onnxruntime": "onnx", "tensorflow": "saved_model"}.get(name, name)


def _for_runtime(converter: ColumnConverter, package: PackageSpec) -> PackageSpec:
    loader = converter.host.for_package(package.artifact, converter.settings)
    if not isinstance(loader, ScriptLoader):
        notes = (loader.note, *package.notes) if loader.note else package.notes
        return replace(package, requirements=loader.pins, notes=notes)
    if not loader.in_browser:
        return package
    settings = {"library": loader.library, "backend": loader.backend, "float16": loader.float16}
    return replace(package, settings=settings, files=loader.entries)


def _plain(spec: RowSpec, converter: Converter, package: PackageSpec) -> PackageSpec:
    row, trials = loaded.load_row(spec), loaded.load_reference(spec)
    program = row.program
    if package.accuracy.min_snr_db is not None:
        trials = trials.only([i for i, t in enumerate(row.trials.trials) if t.after_calibration])
    output_specs = jax.eval_shape(program.apply, program.weights, *program.input_specs)
    return replace(
        package,
        inputs=tensors(program.input_paths, program.input_specs),
        outputs=tensors(trials.paths, output_specs),
        trials=trials.trials,
        constraints=program.constraints,
        size_checks={SIGNATURE: size_checks(program)},
        names=converter.names(program) if isinstance(converter, ColumnConverter) else Names(),
    )


def _stateful(spec: RowSpec, model: FlatStateful, package: PackageSpec) -> PackageSpec:
    own = {name: model.own_tensors(spec.registered, name) for name in model.entries}
    inputs, outputs = (
        [x for name, sides in own.items() for x in tensors(*sides[side], prefix=name)]
        for side in (0, 1)
    )
    entries = {name: (sides[0][0], sides[1][0]) for name, sides in own.items()}
    steps = load_runs(spec).trials[0].steps[:_MOST_CALLS]
    programs = model.program(spec.registered).entries
    checks = {name: size_checks(program) for name, program in programs.items()}
    return replace(
        package, inputs=inputs, outputs=outputs, trials=steps, entries=entries, size_checks=checks
    )
