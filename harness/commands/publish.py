"""The last step of `run` and `report`: write the outputs, apply the gates, choose the exit code."""

from __future__ import annotations

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from jaxcross.harness.commands.arguments import Arguments
from jaxcross.harness.errors import ExitCode

if TYPE_CHECKING:
    from jaxcross.reports.results import Results


@dataclass(frozen=True)
class Outputs:
    """What to write, and what to gate on."""

    output_dir: str
    markdown: bool
    template: str | None
    fail_on_error: bool


def define_flags(values: flags.FlagValues) -> None:
    """The flags of `Outputs`."""
    flags.DEFINE_string(
        "output_dir", "jaxcross-report", "FOLDER: Or an s3:// or gs:// URL.", values
    )
    flags.DEFINE_bool("write_markdown", True, "Write the Markdown report.", values)
    flags.DEFINE_string("template", None, "FILE: Your own Jinja2 template for the report.", values)
    flags.DEFINE_bool(
        "fail_on_error", False, "Exit 1 unless every cell passes or converts.", values
    )


def prepare(arguments: Arguments) -> Outputs:
    """Reads the flags, and refuses now what would fail only after the run."""
    from jaxcross.harness import storage
    from jaxcross.reports.write import check_template

    given, template = arguments.flags, None
    if given.template is not None:
        template = storage.read_bytes(given.template).decode("utf-8-sig")
        check_template(template, given.template)
    return Outputs(given.output_dir, given.write_markdown, template, given.fail_on_error)


def publish(results: Results, files: Path, outputs: Outputs) -> ExitCode:
    """Writes and prints the results. Their logs and artifacts are in `files`."""
    from jaxcross.harness import storage
    from jaxcross.reports.terminal import print_summary
    from jaxcross.reports.write import write_report

    print_summary(results, sys.stdout)
    with tempfile.TemporaryDirectory() as staging:
        remote = storage.is_remote(outputs.output_dir)
        folder = Path(staging if remote else outputs.output_dir)
        if files.is_dir() and files.resolve() != folder.resolve():
            storage.upload(files, folder)
        write_report(results, folder, markdown=outputs.markdown, template=outputs.template)
        if remote:
            storage.upload(folder, outputs.output_dir)
    failed = [cell for cell in results.cells if not cell.status.is_ok]
    if outputs.fail_on_error and (failed or not results.complete):
        for cell in failed:
            print(f"\n{cell.example} with {cell.converter}:\n{cell.traceback or cell.message}")
        return ExitCode.GATE_FAILED
    return ExitCode.DONE
