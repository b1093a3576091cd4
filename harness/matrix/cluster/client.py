"""The client's side: deals the models out to a Dask cluster and collects their results."""

from __future__ import annotations

import contextlib
import logging
import os
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jaxcross.converters.backends import Backend, UnavailableError
from jaxcross.harness import storage
from jaxcross.harness.catalog.local_sources import find_sources
from jaxcross.harness.errors import UsageError
from jaxcross.harness.matrix.cluster.node import Share, ShareResults, close_pools, run_share
from jaxcross.harness.matrix.run import MatrixRun
from jaxcross.harness.tasks.specs import RowSpec
from jaxcross.reports import matrix, provenance
from jaxcross.reports.results import CellResult, Results, Status

DASK = Backend("distributed", "distributed", "pip install distributed")
_CONNECT_SECONDS = 10


class ClusterMatrix:
    """Runs one Dask task for each model. Dask repeats the tasks of a worker that is lost."""

    def __init__(self, run: MatrixRun) -> None:
        config = run.config
        if config.benchmark:
            raise UsageError(
                "--benchmark needs a machine on which nothing else runs. Leave out --scheduler."
            )
        self._run, self._config, self._plan, self._ledger = run, config, run.plan, run.ledger
        self._run_id = uuid.uuid4().hex
        self._shares: list[tuple[str, Results]] = []
        self._sources = {file: find_sources(file.path) for file in config.sources.files}

    def execute(self) -> None:
        """Checks every cell of the run on the cluster, in the place of `MatrixRun.execute`."""
        self._ledger.progress.begin("Checking", self._ledger.total)
        self._run.pool.clear()
        client = _connect(str(self._config.scheduler))
        pending: dict[Any, Sequence[RowSpec]] = {}
        try:
            if not client.nthreads():
                self._ledger.progress.say("The cluster has no workers yet. Waiting for one.")
            for rows in matrix.group(self._plan.rows, lambda row: row.model).values():
                future = client.submit(run_share, self._share(rows), pure=False, priority=len(rows))
                pending[future] = rows
            for future in DASK.load().as_completed(list(pending), loop=client.loop):
                self._collect(future, pending[future])
                future.release()  # Or Dask would compute it again if its worker is lost later.
                if self._config.fail_fast and self._ledger.failed:
                    break
            self._run.mixed = _differences(self._shares)
        finally:
            with contextlib.suppress(Exception):  # The scheduler may be gone.
                if client.status == "running" and client.scheduler:
                    client.cancel(list(pending))
                    client.run(close_pools, self._run_id, on_error="ignore")
            client.close(timeout=_CONNECT_SECONDS)

    def _share(self, rows: Sequence[RowSpec]) -> Share:
        config, step = self._config, rows[0].model.checkpoint_step
        selected = replace(
            config,
            examples=tuple(row.registered for row in rows),
            example_prefix="",
            converters=tuple(column.name for column in self._plan.columns),
            checkpoint=_absolute(config.checkpoint),
            checkpoint_step="latest" if step is None else str(step),
            inputs=_absolute(config.inputs),
            shard=None,
            scheduler=None,
        )
        return Share(self._run_id, selected, self._sources)

    def _collect(self, future: Any, rows: Sequence[RowSpec]) -> None:
        try:
            share: ShareResults = future.result()
        except DASK.load().KilledWorker:
            message = "Each Dask worker that took this model died."
            for row in rows:
                for column in self._plan.columns:
                    self._ledger.add(CellResult(row.name, column.name, Status.CRASH, message))
            return
        except UsageError as error:
            raise UsageError(f"On the cluster: {error}") from error
        except Exception as error:
            raise UsageError(
                f"The cluster could not run {rows[0].name} ({type(error).__name__}: {error}). "
                "Check that the scheduler is up, and that every Dask worker has this jaxcross."
            ) from error
        self._record(share, {row.registered: row.name for row in rows})

    def _record(self, share: ShareResults, names: dict[str, str]) -> None:
        ledger = self._ledger
        if not self._shares:
            self._run.environment = share.results.environment
        self._shares.append((", ".join(names), share.results))
        for row in share.results.examples:
            ledger.rows[names[row.name]] = replace(row, name=names[row.name])
            for source in share.results.run.sources:
                if row.name in source.rows:
                    ledger.code[names[row.name]].update(source.code)
        for cell in share.results.cells:
            artifact = None
            if cell.artifact:
                artifact = ledger.files.parent / "received"
                for name, content in share.files.items():
                    if name.startswith(f"{cell.artifact}/"):
                        path = artifact / name.removeprefix(f"{cell.artifact}/")
                        path.parent.mkdir(parents=True, exist_ok=True)
                        path.write_bytes(content)
            log = share.files.get(cell.log or "", b"").decode()
            ledger.add(replace(cell, example=names[cell.example]), log, artifact)


def _differences(shares: Sequence[tuple[str, Results]]) -> list[str]:
    """The libraries, code and weights that were not the same in all the shares."""
    versions = {item for _, results in shares for item in results.environment.libraries.items()}
    mixed = [
        f"{name} ({', '.join(version for _, version in found)})"
        for name, found in matrix.group(sorted(versions), lambda item: item[0]).items()
        if len(found) > 1
    ]
    return [*mixed, *(each.subject for each in provenance.disagreements(shares))]


def _connect(address: str) -> Any:
    try:
        distributed = DASK.load()
    except UnavailableError as error:
        raise UsageError(f"--scheduler needs Dask. {error}") from error
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    if not address.strip():  # Dask would start a cluster of its own.
        raise UsageError("--scheduler is empty. Give an address such as tcp://HOST:8786.")
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"Cannot reach a Dask scheduler at {address}: {error}. "
            "Start one with `dask scheduler`, or check the address."
        ) from error


def _absolute(location: str | None) -> str | None:
    local = location is not None and not storage.is_remote(location)
    return os.path.abspath(location) if location and local else location  # noqa: PTH100
