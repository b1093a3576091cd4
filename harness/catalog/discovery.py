"""Getting the catalog without running the user's code in the main process."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from jaxcross.harness.catalog.entries import Catalog, built_in_catalog, load_catalog
from jaxcross.harness.catalog.sources import ENTRY_POINT_GROUP, Sources
from jaxcross.harness.errors import UsageError
from jaxcross.harness.workers.protocol import Done, Raised, task

if TYPE_CHECKING:
    from jaxcross.harness.workers.pool import Pool

LOAD_SECONDS = 300.0


def needs_worker(sources: Sources) -> bool:
    """Whether there is anything but the built-in examples and converters."""
    if sources.files or sources.pickled:
        return True
    # A plain search, since importlib.metadata takes a third of the time that `list` may.
    listings = (file for entry in sys.path for file in Path(entry).glob("*-info/entry_points.txt"))
    return any(ENTRY_POINT_GROUP.encode() in file.read_bytes() for file in listings)


@task
def _load(sources: Sources, versions: bool) -> Catalog:
    return load_catalog(sources, versions)


def discover(sources: Sources, pool: Pool, versions: bool = True) -> Catalog:
    """Returns the catalog. If there is code to load, one of the pool's workers loads it."""
    if not needs_worker(sources):
        return built_in_catalog(versions)
    outcome = pool.call(_load(sources, versions), pool.scratch / "discovery.log", LOAD_SECONDS)
    if isinstance(outcome, Done):
        return outcome.value
    if isinstance(outcome, Raised) and outcome.wrong_use:
        raise UsageError(outcome.message)
    files = ", ".join(str(file.path) for file in sources.files) or "the models and plugins"
    raise UsageError(f"Could not load {files}: {outcome.message}")
