"""The commands of `jaxcross`. Each is a module, whose docstring is its help."""

from __future__ import annotations

from typing import Protocol

from absl import flags

from jaxcross.harness.cli.arguments import Arguments
from jaxcross.harness.errors import ExitCode


class Command(Protocol):
    """A command's module. `--help` imports it, so its `main` imports whatever is slow."""

    def define_flags(self, values: flags.FlagValues) -> None:
        """Defines the command's flags."""

    def main(self, arguments: Arguments) -> ExitCode:
        """Runs the command."""


# Each command's line in the overview.
COMMANDS = {
    "run": "Convert, run and compare the selected cells, and write the report.",
    "list": "Show the examples and converters, or a checkpoint's steps.",
    "doctor": "Show each back end's version, or why it is missing.",
    "report": "Render a results.json again, or merge those of several shards.",
    "diff": "Show what broke, what was mended and what drifted between two runs.",
    "explain": "Find the operation and the line at fault in each cell that fails.",
    "export": "Write one row as an ONNX, LiteRT, TF.js or TensorFlow model, checked.",
    "search": "Find the recipe of the smallest file that keeps one row's metric.",
    "package": "Write a stand-alone package for each selected cell that passes.",
}
DEFAULT_COMMAND = "run"


def load_command(name: str) -> Command:
    """Imports one of `COMMANDS`. Importing them all would slow every start."""
    match name:
        case "list":
            from jaxcross.harness.cli import listing

            return listing
        case "doctor":
            from jaxcross.harness.cli import doctor

            return doctor
        case "report":
            from jaxcross.harness.cli import report

            return report
        case "diff":
            from jaxcross.harness.cli import diff

            return diff
        case "explain":
            from jaxcross.harness.cli import explain

            return explain
        case "export":
            from jaxcross.harness.cli import export

            return export
        case "search":
            from jaxcross.harness.cli import search

            return search
        case "package":
            from jaxcross.harness.cli import package

            return package
    from jaxcross.harness.cli import run

    return run
