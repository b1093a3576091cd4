"""jaxcross [run] [FLAGS]

Converts each selected example with each selected converter, runs the converted file in its
runtime, compares it with JAX, and writes the report. Failing cells alone are no error.
"""

from __future__ import annotations

import math
import sys

from absl import flags

from jaxcross.harness import signals
from jaxcross.harness.cli import publish, run_flags
from jaxcross.harness.cli.arguments import Arguments
from jaxcross.harness.errors import ExitCode, UsageError


def define_flags(values: flags.FlagValues) -> None:
    """Defines the flags of the check, of its outputs and of `--explain`."""
    run_flags.define_checking(values)
    publish.define_flags(values)
    run_flags.define_run(values)
    flags.DEFINE_bool("explain", False, "Find the operation and line at fault in each NO.", values)
    flags.DEFINE_float(
        "explain_budget", 120, "SECONDS: For the search in each failing cell.", flag_values=values
    )


def main(arguments: Arguments) -> ExitCode:
    """Runs the matrix."""
    from jaxcross.harness.cli.progress import show_progress
    from jaxcross.harness.matrix.run import open_run

    config = run_flags.run_config(arguments)
    explains, budget = arguments.flags.explain, arguments.flags.explain_budget
    if not 0 < budget < math.inf:
        raise UsageError(f"--explain_budget={budget:g} must be a number of seconds above 0.")
    outputs = publish.prepare(arguments)
    with show_progress(outputs.output_dir) as progress, open_run(config, progress) as run:
        interrupted = False
        try:
            if config.scheduler is None:
                run.execute()
            else:
                from jaxcross.harness.matrix.cluster.client import ClusterMatrix

                ClusterMatrix(run).execute()
            if explains:
                from jaxcross.harness.explain.cells import explain_failures

                explain_failures(run, budget)
        except KeyboardInterrupt:
            interrupted = True
        with signals.uninterrupted():
            run.pool.clear()
            progress.end()
            results = run.results(interrupted)
            code = publish.publish(results, run.ledger.files, outputs)
            if explains:
                from jaxcross.harness.explain.terminal import print_findings

                print_findings(results, outputs.output_dir, sys.stdout)
    if interrupted:
        return ExitCode.INTERRUPTED
    stopped = config.fail_fast and run.ledger.failed
    return publish.exit_code(arguments, ExitCode.GATE_FAILED if stopped else code)
