"""The command that runs one cell again."""

import itertools
import shlex
from collections.abc import Sequence

from jaxcross.reports.results import ExampleInfo, Results


def command_for(results: Results, row: ExampleInfo, converter: str) -> str:
    """Returns a shell command that runs one cell again."""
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
