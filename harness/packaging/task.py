"""Packaging a cell that has passed, in a worker that can load its row."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import jax

from jaxcross.converters.base import Converter
from jaxcross.converters.columns.browser import InBrowser
from jaxcross.converters.columns.own import OwnColumn
from jaxcross.converters.columns.remote import RemoteColumn
from jaxcross.converters.columns.side import InRelease, LiteRtGpu
from jaxcross.converters.layout import LAYOUT_FILE, Layout
from jaxcross.converters.registry import converter_class
from jaxcross.converters.signature import SIGNATURE, Names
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
    converter = converter_class(cell.converter)
    template = converter.package_template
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
    if issubclass(converter, RemoteColumn):
        package = _for_runtime(make_converter(column), replace(package, is_remote=True))
    if not isinstance(model := load_any(spec.model), FlatStateful):
        write_package(_plain(spec, converter, package), destination)
    elif issubclass(converter, OwnColumn):
        write_package(_stateful(spec, model, package), destination)
    else:
        return "a stateful model is packaged only from jaxcross's own columns."
    return None


def _for_runtime(converter: Converter, package: PackageSpec) -> PackageSpec:
    if isinstance(converter, InRelease):
        return replace(package, requirements=converter.environment.requirements)
    if isinstance(converter, InBrowser):
        folder = package.artifact
        layout = Layout.read(folder) if (folder / LAYOUT_FILE).exists() else None
        return replace(
            package, settings=converter.settings(), files=converter.entries(folder, layout)
        )
    if isinstance(converter, LiteRtGpu):
        note = "The file was checked on LiteRT's GPU delegate. This package runs it on the CPU."
        return replace(package, notes=(note, *package.notes))
    return package


def _plain(spec: RowSpec, converter: type[Converter], package: PackageSpec) -> PackageSpec:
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
        names=converter.names(program) if issubclass(converter, OwnColumn) else Names(),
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
