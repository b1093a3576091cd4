"""The command that runs one cell again."""

import itertools
import shlex
from collections.abc import Sequence

from jaxcross.reports.results import CellResult, ExampleInfo, Results


def rerun_command(results: Results, cell: CellResult) -> str:
    """Returns a shell command that runs the cell again."""
    row = next((row for row in results.examples if row.name == cell.example), None)
    return command_for(results, row or ExampleInfo(cell.example), cell.converter)


def command_for(results: Results, row: ExampleInfo, converter: str) -> str:
    """Returns the rerun command of a row at hand, which spares large tables a search per cell."""
    return shlex.join([*results.run.command, *selection(row), f"--converters={converter}"])


def explain_words(results: Results, row: ExampleInfo, converters: Sequence[str]) -> list[str]:
    """The words that run these cells of a row again and explain them."""
    command = results.run.command
    # Under Bazel the program's own words end in a bare `--`.
    program = [*itertools.takewhile(lambda word: word == "--" or word[:2] != "--", command)]
    columns = f"--converters={','.join(converters)}"
    return [*program, "explain", *command[len(program) :], *selection(row), columns]


def selection(row: ExampleInfo) -> tuple[str, ...]:
    """The flags that select the row alone."""
    return row.select or (f"--examples={row.name}",)
