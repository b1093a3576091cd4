"""A run, from its configuration to its results."""

from __future__ import annotations

import contextlib
import datetime
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from jaxcross.harness.catalog.code import digest_code
from jaxcross.harness.catalog.discovery import discover
from jaxcross.harness.matrix.benchmark import benchmark
from jaxcross.harness.matrix.config import Config
from jaxcross.harness.matrix.environment import environment
from jaxcross.harness.matrix.ledger import Ledger, Progress
from jaxcross.harness.matrix.local import LocalMatrix
from jaxcross.harness.matrix.plan import PlannedColumn, make_plan
from jaxcross.harness.tasks.specs import RowSpec
from jaxcross.harness.workers.pool import Pool, open_pool
from jaxcross.reports.results import (
    ConverterInfo,
    ExampleInfo,
    OptionInfo,
    Results,
    RunInfo,
    Shard,
    SourceInfo,
)


@contextlib.contextmanager
def open_run(config: Config, progress: Progress) -> Iterator[MatrixRun]:
    """Plans a run. Its workers and temporary files last as long as the `with` block."""
    with open_pool(config.jobs, config.memory_limit, config.threads) as pool:
        yield MatrixRun(config, pool, progress)


class MatrixRun:
    """A planned run.

    Attributes:
        folder: Holds the run's temporary files.
        ledger: The results so far.
        pool: The workers, which stay warm after `execute` for further tasks on the rows.
        environment: The machine that the cells run on, or the first of a cluster's.
        mixed: The libraries and the code that were not the same on all of a cluster's machines.
    """

    def __init__(self, config: Config, pool: Pool, progress: Progress) -> None:
        self._started = time.monotonic()
        self.config, self.pool, pool.say = config, pool, progress.say
        self.catalog = discover(config.sources, pool)
        for problem in self.catalog.broken_plugins.values():
            progress.say(problem)
        self.folder = Path(tempfile.mkdtemp(dir=pool.scratch))
        self.plan = make_plan(config, self.catalog, self.folder)
        self.ledger = Ledger(self.plan, self.folder / "files", progress)
        self.environment = environment(column.entry for column in self.plan.columns)
        self.mixed: list[str] = []

    def execute(self, cancelled: Callable[[], bool] = lambda: False) -> None:
        """Checks every cell on this machine. With `benchmark`, it then times those that pass."""
        config, plan, ledger = self.config, self.plan, self.ledger
        ledger.progress.begin("Checking", ledger.total)
        matrix = LocalMatrix(config, plan, self.pool, ledger)
        matrix.run(stopped=lambda: cancelled() or (config.fail_fast and ledger.failed))
        self.pool.cancel()
        if config.benchmark and ledger.complete:
            self.pool.clear()
            benchmark(config, plan, ledger, self.folder, self.pool.memory_limit)

    def results(self, interrupted: bool = False) -> Results:
        """The results so far. Their files are in `ledger.files`."""
        config, plan, ledger = self.config, self.plan, self.ledger
        keys = ((row.name, column.name) for row in plan.rows for column in plan.columns)
        cells = [ledger.cells[key] for key in keys if key in ledger.cells]
        if not config.keep_artifacts:
            shutil.rmtree(ledger.files / "artifacts", ignore_errors=True)
            cells = [replace(cell, artifact=None) for cell in cells]
        reason = self._incomplete_reason(interrupted)
        return Results(
            generated_at=datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
            environment=self.environment,
            run=RunInfo(
                command=config.command,
                seed=config.seed,
                trials=config.trials,
                jobs=self.pool.size,
                threads=config.threads,
                seconds=time.monotonic() - self._started,
                peak_worker_bytes=self.pool.peak_memory or None,
                shard=Shard(*config.shard, tuple(plan.all_rows)) if config.shard else None,
                registered_examples=tuple(dict.fromkeys([*self.catalog.rows, *plan.all_rows])),
                registered_converters=tuple(self.catalog.converters),
                sources=tuple(map(self._source_info, self.catalog.sources)),
            ),
            complete=not reason,
            incomplete_reason=reason,
            examples=tuple(self._example_info(row) for row in plan.rows),
            converters=tuple(map(_converter_info, plan.columns)),
            left_out=dict(plan.left_out),
            cells=tuple(cells),
        )

    def _incomplete_reason(self, interrupted: bool) -> str:
        """Why the results are no whole run. Empty if they are."""
        ledger = self.ledger
        if not ledger.complete:
            cause = "Interrupted" if interrupted else "Stopped by --fail_fast"
            return f"{cause} after {len(ledger.cells)} of {ledger.total} cells."
        if interrupted:
            return "Interrupted after every cell had its verdict, but before the run's end."
        mixed = ", ".join(self.mixed)
        return mixed and f"The cluster's workers differ in {mixed}."

    def _example_info(self, row: RowSpec) -> ExampleInfo:
        info, step = self.ledger.rows[row.name], row.model.checkpoint_step
        if step is None:
            return info
        return replace(
            info,
            select=(f"--examples={row.registered}", f"--checkpoint_step={step}"),
            registered="" if row.name == row.registered else row.registered,
        )

    def _source_info(self, source: SourceInfo) -> SourceInfo:
        code, path = dict(source.code), Path(source.file)
        for row in self.plan.rows:
            if source.file and row.registered in source.rows:
                code = code | self.ledger.code[row.name] | code
        if path.is_relative_to(Path.cwd()):
            path = path.relative_to(Path.cwd())
        filtered = self.config.examples is not None or bool(self.config.example_prefix)
        return replace(
            source,
            file=source.file and path.as_posix(),
            whole=source.whole and not filtered,
            code=code,
        )


def _converter_info(column: PlannedColumn) -> ConverterInfo:
    chosen = dict(column.spec.options)
    options = tuple(
        OptionInfo(name, str(chosen.get(name, option.default)), option.help)
        for name, option in column.entry.options.items()
    )
    entry, harness_files = column.entry, {file.path for file in column.spec.sources.files}
    code = digest_code({*map(Path, entry.plugin_files)} - harness_files)
    info = ConverterInfo(column.name, entry.description, options, column.lossy, code)
    if (parts := entry.column) is None:
        return info
    return replace(
        info,
        format=parts.format.name,
        precision=parts.precision.name if parts.precision else "",
        runtime=parts.runtime.name,
        format_title=parts.format.title,
        runtime_title=parts.runtime.title,
        searchable=parts.precision is not None and parts.precision.has_integers,
    )
