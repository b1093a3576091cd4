"""The Dask worker's side. Models run in its child processes, so a crash never reaches Dask.

The client and a Dask worker share no disk, so files travel inside `Share` and `ShareResults`.
"""

from __future__ import annotations

import contextlib
import shutil
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace

from jaxcross.harness.catalog.local_sources import LocalSources
from jaxcross.harness.catalog.sources import HarnessFile, Sources
from jaxcross.harness.matrix.config import Config
from jaxcross.harness.matrix.ledger import Progress
from jaxcross.harness.matrix.run import MatrixRun
from jaxcross.harness.workers import machine
from jaxcross.harness.workers.pool import open_pool
from jaxcross.reports.results import Results

# Workers that no share has used for this long are stopped: the client may have been killed.
_IDLE_SECONDS = 120.0


@dataclass(frozen=True)
class Share:
    """The work of one Dask task: a model's rows with every column.

    Attributes:
        run_id: Shares of one run use the same warm workers.
        config: Selects just the share's cells. Its `sources` are the client's, and are not used.
        sources: The contents of each harness file, and of the local modules that it imports.
    """

    run_id: str
    config: Config
    sources: Mapping[HarnessFile, LocalSources]


@dataclass(frozen=True)
class ShareResults:
    """A share's results, and its logs and kept artifacts by their path beside results.json."""

    results: Results
    files: Mapping[str, bytes]


class _ThreadPool:
    """A Dask thread's warm worker, and the sources that it has loaded."""

    def __init__(self, share: Share, threads: int) -> None:
        config = share.config
        self.cancelled = False
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None
        self._cleanup = contextlib.ExitStack()
        memory_limit = config.memory_limit or machine.default_memory_limit(threads)
        self._pool = self._cleanup.enter_context(open_pool(1, memory_limit, config.threads))
        files = []
        for index, (file, tree) in enumerate(share.sources.items()):
            root = self._pool.scratch / "sources" / str(index)
            for name, content in tree.files.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_bytes(content)
            files.append(replace(file, path=root / tree.entry))
        self._sources = Sources(tuple(files))

    def run(self, share: Share) -> ShareResults | None:
        """Checks a share's cells. None if the pool has been closed."""
        with self._lock:
            if self.cancelled:
                return None
            if self._timer:
                self._timer.cancel()
            try:
                return self._check(share)
            finally:
                self._pool.cancel()
                self._timer = threading.Timer(_IDLE_SECONDS, self.close)
                self._timer.daemon = True
                self._timer.start()

    def close(self) -> None:
        """Stops the share that runs, if any, and then the worker."""
        self.cancelled = True
        with self._lock:
            self._cleanup.close()

    def _check(self, share: Share) -> ShareResults:
        run = MatrixRun(replace(share.config, sources=self._sources), self._pool, Progress())
        try:
            run.execute(cancelled=lambda: self.cancelled)
            results, folder = run.results(), run.ledger.files
            paths = (path for path in folder.rglob("*") if path.is_file())
            files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
            return ShareResults(results, files)
        finally:
            shutil.rmtree(run.folder, ignore_errors=True)


_pools: dict[tuple[str, int], _ThreadPool] = {}


def run_share(share: Share) -> ShareResults:
    """The Dask task."""
    from distributed import get_worker

    key = (share.run_id, threading.get_ident())
    while not (done := _pools[key].run(share) if key in _pools else None):
        _pools[key] = _ThreadPool(share, get_worker().state.nthreads)
    return done


def close_pools(run_id: str) -> None:
    """Stops whatever a run has left on this Dask worker."""
    for key in [key for key in _pools if key[0] == run_id]:
        _pools.pop(key).close()
