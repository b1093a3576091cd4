"""jaxcross report RESULTS.json [FLAGS]

Renders the report again from a run's results.
"""

from __future__ import annotations

from pathlib import Path

from absl import flags

from jaxcross.harness.commands import publish
from jaxcross.harness.commands.arguments import Arguments
from jaxcross.harness.errors import ExitCode, UsageError


def define_flags(values: flags.FlagValues) -> None:
    """What to write."""
    publish.define_flags(values)


def main(arguments: Arguments) -> ExitCode:
    """Renders the results."""
    from jaxcross.reports.store import load

    if len(arguments.files) != 1:
        raise UsageError("Name the results: jaxcross report jaxcross-report/results.json")
    path = Path(arguments.files[0])
    return publish.publish(load(path), path.parent, publish.prepare(arguments))
