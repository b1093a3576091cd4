"""Packaging a cell that has passed, in a worker that can load its row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import jax

from jaxcross.converters.loaders.layout import SIGNATURE
from jaxcross.converters.runtimes.hosts.host import PythonLoader
from jaxcross.converters.stateful import KnowsState
from jaxcross.harness.models.stateful.flat import FlatStateful
from jaxcross.harness.packaging.package import write_package
from jaxcross.harness.packaging.size_checks import size_checks
from jaxcross.harness.packaging.spec import EntrySignature, PackageSpec
from jaxcross.harness.packaging.templates import template_of
from jaxcross.harness.tasks import loaded
from jaxcross.harness.tasks.handover import load_any
from jaxcross.harness.tasks.identity import tensors
from jaxcross.harness.tasks.specs import ColumnSpec, RowSpec
from jaxcross.harness.tasks.start import make_converter
from jaxcross.harness.tasks.stateful.row import load_runs
from jaxcross.harness.verdicts.reference import Expectation
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import Accuracy, CellResult, CheckpointInfo
from jaxcross.reports.words import lossy_lines

_MOST_CALLS = 24  # Of a stateful model's first run, for its test.
_Described = tuple[dict[str, EntrySignature], list[Sequence[Expectation]], Sequence[str]]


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
    converter, accuracy = make_converter(column), cell.accuracy or Accuracy()
    backend = cell.placement.backend if cell.placement else ""
    if (template := template_of(converter, cell.converter, artifact, backend)) is None:
        return "the converter has no package_template."
    stage("writing the package")
    if not isinstance(model := load_any(spec.model), FlatStateful):
        signatures, runs, constraints = _plain(spec, accuracy)
    elif isinstance(converter, KnowsState):
        signatures, runs, constraints = _stateful(spec, model)
    else:
        return "a stateful model is packaged only from jaxcross's own columns."
    loader_note = template.note if isinstance(template, PythonLoader) else ""
    package = PackageSpec(
        cell.example,
        cell.converter,
        template,
        artifact,
        signatures,
        runs,
        has_state=isinstance(model, FlatStateful),
        accuracy=accuracy,
        constraints=constraints,
        checkpoint=checkpoint,
        versions=versions,
        notes=tuple(filter(None, (loader_note, *lossy_lines(cell), *cell.notes))),
        caveats=cell.caveats,
    )
    write_package(package, destination)
    return None


def _plain(spec: RowSpec, accuracy: Accuracy) -> _Described:
    row, trials = loaded.load_row(spec), loaded.load_reference(spec)
    program = row.program
    if accuracy.min_snr_db is not None:
        trials = trials.only([i for i, t in enumerate(row.trials.trials) if t.after_calibration])
    output_specs = jax.eval_shape(program.apply, program.weights, *program.input_specs)
    signature = EntrySignature(
        tensors(program.input_paths, program.input_specs),
        tensors(trials.paths, output_specs),
        size_checks(program),
    )
    return {SIGNATURE: signature}, [[trial] for trial in trials.trials], program.constraints


def _stateful(spec: RowSpec, model: FlatStateful) -> _Described:
    signatures = {}
    for name, program in model.program(spec.registered).entries.items():
        inputs, outputs = (tensors(*side) for side in model.own_tensors(spec.registered, name))
        signatures[name] = EntrySignature(inputs, outputs, size_checks(program))
    return signatures, [load_runs(spec).trials[0].steps[:_MOST_CALLS]], ()
