"""jaxcross search RECIPE.toml --converters=COLUMN [FLAGS]

Looks for the smallest file of one row that keeps the row's metric, checks it on batches that the
search has not seen, and writes its recipe. If none meets the limit, it shows the closest, writes no
recipe, and exits with 1. Replay a recipe with --converter_option=COLUMN.recipe=RECIPE.toml.
"""

from __future__ import annotations

import shlex
from dataclasses import replace

from absl import flags

from jaxcross.harness.cli import publish, run_flags
from jaxcross.harness.cli.arguments import Arguments, size_in_bytes
from jaxcross.harness.errors import ExitCode, UsageError
from jaxcross.harness.matrix import searching
from jaxcross.reports import words


def define_flags(values: flags.FlagValues) -> None:
    """Defines the search's limits, and the flags of a check and its outputs."""
    for name, default, text in (
        ("max_drop", None, "NUMBER: In the place of the metric's own."),
        ("time_limit", searching.DEFAULT_SECONDS, "SECONDS: No recipe is begun after that."),
    ):
        flags.DEFINE_float(name, default, text, flag_values=values)
    flags.DEFINE_string("max_size", None, "SIZE: Of the file, such as 25M.", values)
    run_flags.define_checking(values)
    publish.define_flags(values)


def main(arguments: Arguments) -> ExitCode:
    """Searches, and writes the recipe and the report."""
    from jaxcross.harness.cli.progress import show_progress
    from jaxcross.harness.matrix.run import open_run

    given = arguments.flags
    if len(arguments.files) != 1:
        raise UsageError("Give one path: jaxcross search recipe.toml --converters=onnx+int8")
    path = searching.recipe_path(arguments.files[0])
    size = None if given.max_size is None else size_in_bytes("max_size", given.max_size)
    spec = searching.search_spec(given.time_limit, given.max_drop, size)
    config = replace(run_flags.checking_config(replace(arguments, files=())), search=spec)
    outputs = publish.prepare(arguments)
    with show_progress(outputs.output_dir) as progress, open_run(config, progress) as run:
        searching.check_plan(run.plan)
        run.execute()
        progress.end()
        results = run.results()
        (cell,) = results.cells
        written = searching.deliver(cell, path)
        code = publish.publish(results, run.ledger.files, outputs)
    if cell.search:
        lines = [
            "" if written else "No recipe was written. The closest:",
            *cell.search.recipe.splitlines(),
            "",
            *words.lossy_lines(cell),
        ]
        print("\n".join(map(words.printable, lines)))
    if written:
        option = shlex.quote(f"--converter_option={cell.converter}.recipe={path}")
        print(words.printable(f"Wrote {path}. Replay it with {option}"))
    return publish.exit_code(arguments, code if written else ExitCode.GATE_FAILED)
