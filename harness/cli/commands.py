"""The commands of `jaxcross`. Each is a module, whose docstring is its help."""

from __future__ import annotations

from typing import Protocol

from absl import flags

from jaxcross.harness.cli import (
    diff,
    doctor,
    explain,
    export,
    listing,
    package,
    report,
    run,
    search,
)
from jaxcross.harness.cli.arguments import Arguments
from jaxcross.harness.errors import ExitCode


class Command(Protocol):
    """A command's module. Every start imports it, so `main` imports whatever is slow."""

    def define_flags(self, values: flags.FlagValues) -> None:
        """Defines the command's flags."""

    def main(self, arguments: Arguments) -> ExitCode:
        """Runs the command."""


# Name: (module, one line for the overview).
COMMANDS: dict[str, tuple[Command, str]] = {
    "run": (run, "Convert, run and compare the selected cells, and write the report."),
    "list": (listing, "Show the examples and converters, or a checkpoint's steps."),
    "doctor": (doctor, "Show each back end's version, or why it is missing."),
    "report": (report, "Render a results.json again, or merge those of several shards."),
    "diff": (diff, "Show what broke, what was mended and what drifted between two runs."),
    "explain": (explain, "Find the operation and the line at fault in each cell that fails."),
    "export": (export, "Write one row as an ONNX, LiteRT, TF.js or TensorFlow model, checked."),
    "search": (search, "Find the recipe of the smallest file that keeps one row's metric."),
    "package": (package, "Write a stand-alone package for each selected cell that passes."),
}
DEFAULT_COMMAND = "run"
