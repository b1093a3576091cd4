"""The task that `jaxcross package` gives to workers. See `harness.tasks.deferred`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from jaxcross.harness.tasks.specs import ColumnSpec, RowSpec
from jaxcross.harness.workers.protocol import task
from jaxcross.reports.results import CellResult, CheckpointInfo


@task
def package_cell(
    spec: RowSpec,
    column: ColumnSpec,
    cell: CellResult,
    artifact: Path,
    checkpoint: CheckpointInfo | None,
    versions: Mapping[str, str],
    destination: Path,
) -> str | None:
    """Writes a cell's package, or says why it has none."""
    from jaxcross.harness.packaging.task import package_cell

    return package_cell(spec, column, cell, artifact, checkpoint, versions, destination)
