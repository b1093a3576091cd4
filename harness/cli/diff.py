"""jaxcross diff OLD NEW [FLAGS]

Shows what broke, vanished, was mended or drifted between two runs, and which signatures, caveats
and library versions differ. OLD and NEW are results files, or the folders that hold them.
"""

from __future__ import annotations

import contextlib
import sys

from absl import flags

from jaxcross.harness.cli.arguments import Arguments
from jaxcross.harness.errors import ExitCode, UsageError
from jaxcross.harness.matrix import destination
from jaxcross.reports.diff.compare import Kind, compare
from jaxcross.reports.diff.show import diff_markdown, print_diff
from jaxcross.reports.files import write_atomically
from jaxcross.reports.upgrade import aligned


def define_flags(values: flags.FlagValues) -> None:
    """Defines the flags for the Markdown diff and for the gates."""
    flags.DEFINE_string(
        "markdown", None, "FILE: Write the diff as a pull-request comment. `-` prints it.", values
    )
    for name, cause in (
        ("fail_on_error", "a cell broke, a row vanished or changed its signature,"),
        ("fail_on_caveat", "a cell has a new caveat,"),
    ):
        flags.DEFINE_bool(name, False, f"Exit 1 if {cause} or NEW is incomplete.", values)


def main(arguments: Arguments) -> ExitCode:
    """Compares the two runs."""
    if len(arguments.files) != 2:
        raise UsageError("Name two runs: jaxcross diff OLD/results.json NEW/results.json")
    with contextlib.ExitStack() as downloads:
        old, new = (destination.fetch_part(n, downloads, with_files=False) for n in arguments.files)
    diff = compare(*aligned([old.results, new.results], merging=False))
    target = arguments.flags.markdown
    if target == "-":
        sys.stdout.write(diff_markdown(diff))
    else:
        if target is not None:
            write_atomically(destination.local_path(target), diff_markdown(diff))
        print_diff(diff, sys.stdout)
    doubtful = diff.inconclusive or Kind.NEW_CAVEAT in diff.differences
    given = arguments.flags
    failed = (given.fail_on_error and diff.regressed) or (given.fail_on_caveat and doubtful)
    return ExitCode.GATE_FAILED if failed else ExitCode.DONE
