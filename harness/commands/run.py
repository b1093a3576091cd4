"""jaxcross [run] [FLAGS]

Converts each selected example with each selected converter, runs the converted file in its
runtime, compares it with JAX, and writes the report. Failing cells alone are no error.
"""

from __future__ import annotations

from absl import flags

from jaxcross.harness import signals
from jaxcross.harness.commands import publish, run_flags
from jaxcross.harness.commands.arguments import Arguments
from jaxcross.harness.errors import ExitCode


def define_flags(values: flags.FlagValues) -> None:
    """What to check, what to write, and how to run."""
    run_flags.define_checking(values)
    publish.define_flags(values)
    run_flags.define_run(values)


def main(arguments: Arguments) -> ExitCode:
    """Runs the matrix."""
    from jaxcross.harness.commands.progress import show_progress
    from jaxcross.harness.matrix.run import open_run

    config = run_flags.run_config(arguments)
    outputs = publish.prepare(arguments)
    with show_progress() as progress, open_run(config, progress) as run:
        interrupted = False
        try:
            run.execute()
        except KeyboardInterrupt:
            interrupted = True
        with signals.uninterrupted():
            run.pool.clear()
            progress.end()
            code = publish.publish(run.results(interrupted), run.ledger.files, outputs)
    if interrupted:
        return ExitCode.INTERRUPTED
    return ExitCode.GATE_FAILED if config.fail_fast and run.ledger.failed else code
