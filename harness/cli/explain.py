"""jaxcross explain [FLAGS]

Checks the selected cells as `run` does, and then finds the operation and the source line at fault
in each that fails. The findings are printed and go into the report, and each gets a repro.py
under --output_dir.
"""

from __future__ import annotations

from absl import flags

from jaxcross.harness.cli import run
from jaxcross.harness.cli.arguments import Arguments
from jaxcross.harness.errors import ExitCode


def define_flags(values: flags.FlagValues) -> None:
    """Defines the flags of `run`, with `--explain` on."""
    run.define_flags(values)
    values.set_default("explain", True)


def main(arguments: Arguments) -> ExitCode:
    """Runs the matrix, and explains its failures."""
    return run.main(arguments)
