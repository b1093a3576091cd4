"""jaxcross export PATH [FLAGS]

Converts one row, checks the file against JAX in its runtime, and writes it only if it passes. The
exit code is otherwise 1. PATH is a file that ends with .onnx or .tflite, or a folder for
--format=tfjs and --format=tensorflow. Tensors have the model's own names. For a language model's
clients, end PATH with .litertlm, or give a folder with --format=onnx.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from absl import flags

from jaxcross.harness.cli import run_flags
from jaxcross.harness.cli.arguments import Arguments
from jaxcross.harness.errors import ExitCode, UsageError
from jaxcross.reports import words

if TYPE_CHECKING:
    from jaxcross.converters.columns.column import Column
    from jaxcross.harness.matrix.config import Config


def define_flags(values: flags.FlagValues) -> None:
    """Defines the flags that choose the row, the column and the path."""
    from jaxcross.converters.columns.names import FORMATS

    for name, text in (
        ("output", "PATH: The same as PATH."),
        ("format", f"FORMAT: One of {', '.join(FORMATS)}. Without it, the suffix decides."),
        ("precision", "PRECISION: As after the + in a column's name, such as fp16."),
        ("runtime", "RUNTIME: Where to check it, as after the @ in a column's name."),
    ):
        flags.DEFINE_string(name, None, text, values)
    flags.DEFINE_bool("check", True, "Run the file, and compare it with JAX.", values)
    flags.DEFINE_bool("fail_on_caveat", False, "Also refuse a file that has a caveat.", values)
    run_flags.define_checking(values)
    del values.converters


def main(arguments: Arguments) -> ExitCode:
    """Checks the cell and writes its file."""
    from jaxcross.harness.cli.progress import show_progress
    from jaxcross.harness.matrix.exporting import Export
    from jaxcross.harness.matrix.run import open_run
    from jaxcross.reports.results import Status

    given = arguments.flags
    paths = [*arguments.files, *([] if given.output is None else [given.output])]
    if len(paths) != 1:
        raise UsageError("Give one path: jaxcross export model.onnx --harness_file=models.py")
    config = run_flags.checking_config(replace(arguments, files=()))
    parts = given.format, given.precision, given.runtime
    plan = Export.plan(paths[0], *parts, lambda: _is_language_model(config))
    config = replace(_for_column(config, plan.column), keep_artifacts=True, compare=given.check)
    if not given["threads"].present:
        config = replace(config, threads=plan.threads)
    with show_progress() as progress, open_run(config, progress) as run:
        run.plan.require_one_row("export")
        run.execute()
        progress.end()
        (cell,) = run.results().cells
        passes = cell.status is (Status.PASS if given.check else Status.CONVERTED)
        if not (passes and cell.artifact) or (given.fail_on_caveat and cell.caveats):
            cause = "\n".join(words.caveat_lines(cell) or [cell.message])
            print(words.printable(f"Refused {cell.example}: {cell.status}.") + f"\n{cause}")
            return ExitCode.GATE_FAILED
        cell = plan.deliver(cell, run.ledger.files / cell.artifact)
    verdict = (
        f"It agrees with JAX in the column {plan.column.name}."
        if given.check
        else "It was not run."
    )
    print(words.printable(f"Wrote {cell.example} to {plan.path}. {verdict}"))
    for line in (
        *words.lossy_lines(cell),
        *cell.notes,
        *(f"Caveat, {line}" for line in words.caveat_lines(cell)),
    ):
        print(f"  {words.one_line(line)}")
    return ExitCode.DONE


def _for_column(config: Config, column: Column) -> Config:
    """Selects a column. A client's also takes the options that were given without its runtime."""
    stem = column.stem if column.runtime.is_client else column.name
    settings = tuple(
        replace(each, column=column.name) if each.column == stem else each
        for each in config.converter_options
    )
    return replace(config, converters=(column.name,), converter_options=settings)


def _is_language_model(config: Config) -> bool:
    """Asks a worker. If the example's function fails there, the run will report that."""
    from jaxcross.harness.matrix.jobs import model_limit
    from jaxcross.harness.matrix.ledger import Progress
    from jaxcross.harness.matrix.run import open_run
    from jaxcross.harness.tasks import deferred
    from jaxcross.harness.workers.protocol import Done

    with open_run(replace(config, converters=("onnx",), converter_options=()), Progress()) as run:
        run.plan.require_one_row("export")
        task, log = deferred.is_language_model(run.plan.rows[0].model), run.folder / "kind.log"
        warmups = (deferred.start_worker(config.sources),)
        outcome = run.pool.call(task, log, model_limit(config), warmups)
    return isinstance(outcome, Done) and outcome.value
