"""Packaging a cell that has passed, in a worker that can load its row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import jax

from jaxcross.converters.loaders.layout import SIGNATURE
from jaxcross.converters.runtimes.hosts.host import PythonLoader
from jaxcross.converters.stateful import KnowsState
from jaxcross.harness.packaging.package import write_package
from jaxcross.harness.packaging.size_checks import size_checks
from jaxcross.harness.packaging.spec import EntrySignature, PackageSpec
from jaxcross.harness.packaging.templates import template_of
from jaxcross.harness.tasks.identity import tensors
from jaxcross.harness.tasks.row_store import LoadedRow, load_row
from jaxcross.harness.tasks.specs import ColumnSpec, RowSpec
from jaxcross.harness.tasks.start import make_converter
from jaxcross.harness.verdicts.reference import Expectation
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import Accuracy, CellResult, CheckpointInfo
from jaxcross.reports.words import lossy_lines

_MOST_CALLS = 24  # Of a stateful model's first run, for its test.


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
    row = load_row(spec)
    if not (row.model.is_plain or isinstance(converter, KnowsState)):
        return "a stateful model is packaged only from jaxcross's own columns."
    loader_note = template.note if isinstance(template, PythonLoader) else ""
    package = PackageSpec(
        cell.example,
        cell.converter,
        template,
        artifact,
        _signatures(row),
        _runs(row, accuracy.min_snr_db is not None),
        has_state=not row.model.is_plain,
        accuracy=accuracy,
        constraints=[x for entry in row.program.entries.values() for x in entry.constraints],
        checkpoint=checkpoint,
        versions=versions,
        notes=tuple(filter(None, (loader_note, *lossy_lines(cell), *cell.notes))),
        caveats=cell.caveats,
    )
    write_package(package, destination)
    return None


def _signatures(row: LoadedRow) -> dict[str, EntrySignature]:
    signatures, split = {}, row.model.split
    for name, program in row.program.entries.items():
        outputs = jax.eval_shape(program.apply, program.weights, *program.input_specs)
        signatures[name or SIGNATURE] = EntrySignature(
            tensors(split(program.input_paths)[0], split(program.input_specs)[0]),
            tensors(row.reference.trials.outputs[name], split(outputs)[0]),
            size_checks(program),
        )
    return signatures


def _runs(row: LoadedRow, is_lossy: bool) -> list[Sequence[Expectation]]:
    """The calls that the package's test replays."""
    runs = [run for run in row.reference.trials.runs if run.held_out or not is_lossy]
    return [run.steps[:_MOST_CALLS] for run in runs[: None if row.model.is_plain else 1]]
