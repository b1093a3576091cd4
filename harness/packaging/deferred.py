"""The task that `jaxcross package` gives to workers. See `harness.tasks.deferred`."""

from __future__ import annotations

from jaxcross.harness.packaging.request import PackageRequest
from jaxcross.harness.workers.protocol import task


@task
def package_cell(request: PackageRequest) -> str | None:
    """Writes a cell's package, or says why it has none."""
    from jaxcross.harness.packaging.task import package_cell

    return package_cell(request)
