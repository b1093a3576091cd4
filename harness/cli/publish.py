"""The last step of `run` and `report`: write the outputs, apply the gates, choose the exit code."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from jaxcross.harness import storage
from jaxcross.harness.cli.arguments import Arguments
from jaxcross.harness.cli.run_flags import executor_input_of
from jaxcross.harness.errors import ExitCode, UsageError
from jaxcross.harness.matrix import destination
from jaxcross.reports import files, matrix, store, terminal, words, write
from jaxcross.reports.errors import ReportError
from jaxcross.reports.folder import Part
from jaxcross.reports.results import Results

if TYPE_CHECKING:
    from jaxcross.harness.cli.gating import Gating
    from jaxcross.reports.ci.executor import ExecutorInput


@dataclass(frozen=True)
class Outputs:
    """What to write, and what to gate on. `template` is the text of the user's own."""

    output_dir: str
    markdown: bool
    template: str | None
    fail_on_error: bool
    gating: Gating | None
    junit_xml: Path | None
    step_output: Path | None
    fail_on_caveat: bool = False
    executor_input: ExecutorInput | None = None
    fail_fast: bool = False

    @property
    def refuses_any_caveat(self) -> bool:
        """Whether any caveat fails the run. With a baseline, only one that it does not expect."""
        return self.fail_on_caveat and not self.gating


def define_flags(values: flags.FlagValues) -> None:
    """Defines the flags that `prepare` reads into `Outputs`."""
    flags.DEFINE_string(
        "output_dir", "jaxcross-report", "FOLDER: Or an s3:// or gs:// URL.", values
    )
    flags.DEFINE_bool("write_markdown", True, "Write the Markdown report.", values)
    for name, text in (
        ("template", "FILE: Your own Jinja2 template for the report."),
        ("junit_xml", "FILE: Write JUnit XML. Under `bazel test`, XML_OUTPUT_FILE is used."),
        ("step_output", "FILE: Write the verdict, the counts and the files' places as JSON."),
        ("executor_input", "JSON: Kubeflow's {{$}}, or a file with it. Fills the step's outputs."),
        ("baseline", "FILE: The expected failures and budgets. Exit 1 on a change for the worse."),
    ):
        flags.DEFINE_string(name, None, text, values)
    for name, text in (
        ("update_baseline", "Record the results in the baseline, or create it."),
        ("strict_baseline", "Also exit 1 on an unexpected pass or a stale entry."),
        ("fail_on_error", "Print tracebacks and exit 1 unless every cell passes or converts."),
        ("fail_on_caveat", "Exit 1 if a cell has a caveat that no baseline expects."),
        ("exit_zero", "Exit 0 in place of 1, so that a pipeline can branch on gate_passed."),
    ):
        flags.DEFINE_bool(name, False, text, values)


def output_dir_of(arguments: Arguments) -> str:
    """Returns `--output_dir`, or the folder that KFP uploads or that `bazel test` keeps."""
    flag, declared = arguments.flags["output_dir"], executor_input_of(arguments)
    if declared and (folder := declared.artifacts.get("report_folder")):
        if flag.present:
            raise UsageError("The component declares `report_folder`. Leave --output_dir out.")
        return str(folder.path)
    kept = None if flag.present else os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR")
    return kept or str(flag.value)


def exit_code(arguments: Arguments, code: ExitCode) -> ExitCode:
    """Applies `--exit_zero`. KFP drops every output of a step that does not exit with 0."""
    return ExitCode.DONE if arguments.flags.exit_zero and code is ExitCode.GATE_FAILED else code


def prepare(arguments: Arguments, repeat: Sequence[str] | None = None) -> Outputs:
    """Reads the flags, and refuses now what would fail only after the run.

    Args:
        repeat: The arguments that give the same results again, if the user's own will not.
    """
    given, template, gate = arguments.flags, None, None
    for name in ("template", "baseline", "junit_xml", "step_output"):
        if given[name].value == "":
            raise UsageError(f"--{name} is empty. Give a file, or leave the flag out.")
    if given.template is not None:
        with storage.local_copy(given.template) as path:
            template = files.read_text(path, "template")
        write.check_template(template, given.template)
    if given.baseline is not None:
        from jaxcross.harness.cli.gating import gating

        gate = gating(arguments, repeat)
    elif needy := [name for name in ("update_baseline", "strict_baseline") if given[name].value]:
        raise UsageError(f"--{needy[0]} needs --baseline=FILE.")
    if declared := executor_input_of(arguments):
        from jaxcross.harness.cli.component import check_outputs

        if given.step_output:
            raise UsageError("--executor_input names the output file. Leave --step_output out.")
        check_outputs(declared, markdown=given.write_markdown)
    destination.check_output_dir(output_dir_of(arguments))
    return Outputs(
        output_dir=output_dir_of(arguments),
        markdown=given.write_markdown,
        template=template,
        fail_on_error=given.fail_on_error,
        gating=gate,
        junit_xml=_writable("junit_xml", given.junit_xml or os.environ.get("XML_OUTPUT_FILE")),
        step_output=_writable("step_output", given.step_output),
        fail_on_caveat=given.fail_on_caveat,
        executor_input=declared,
        fail_fast=getattr(given, "fail_fast", False),
    )


def publish(results: Results, folder: Path, outputs: Outputs) -> ExitCode:
    """Writes and prints a run's results. Their files are moved out of `folder`."""
    return publish_parts(results, [destination.run_part(results, folder)], outputs)


def publish_parts(results: Results, parts: Sequence[Part], outputs: Outputs) -> ExitCode:
    """Writes and prints results that were merged from these parts, with the parts' files."""
    failures = terminal.failures_in_full(parts) if outputs.fail_on_error else []
    remark = ""
    try:
        if outputs.gating:
            gate, remark = outputs.gating.apply(results)
            results = replace(results, gate=gate)
    finally:  # The results are written whatever became of the baseline.
        results = _deliver(results, parts, outputs)
    whole = results.complete and not matrix.checks_nothing(results)
    passes_flags = _passes_flags(results, outputs, whole)
    passes_baseline = results.gate is None or results.gate.passed
    stopped = outputs.fail_fast and not all(cell.status.is_ok for cell in results.cells)
    _write_for_ci(results, outputs, all([whole, passes_flags, passes_baseline, not stopped]))

    terminal.print_lines(failures, sys.stdout)
    _print_outcome(results, outputs, remark)
    if outputs.gating and results.gate:
        updated = outputs.gating.update and whole
        if results.gate.changes or not updated:
            terminal.print_gate(results.gate, sys.stdout)
        if not (passes_baseline or updated):
            return ExitCode.GATE_FAILED
    return ExitCode.DONE if passes_flags else ExitCode.GATE_FAILED


def _passes_flags(results: Results, outputs: Outputs, whole: bool) -> bool:
    """Whether the results meet `--fail_on_error` and, without a baseline, `--fail_on_caveat`."""
    if outputs.fail_on_error and not (whole and all(cell.status.is_ok for cell in results.cells)):
        return False
    return not outputs.refuses_any_caveat or (whole and not matrix.with_caveats(results))


def _print_outcome(results: Results, outputs: Outputs, baseline_remark: str) -> None:
    terminal.print_summary(results, sys.stdout)
    if outputs.markdown:
        print(f"To filter, sort and plot: {storage.join(outputs.output_dir, store.HTML_FILE)}")
    shown = store.REPORT_FILE if outputs.markdown else store.RESULTS_FILE
    print(f"Wrote {storage.join(outputs.output_dir, shown)}")
    if baseline_remark:
        print(words.printable(baseline_remark))
    if outputs.refuses_any_caveat and (caveats := matrix.with_caveats(results)):
        have = "has a caveat" if len(caveats) == 1 else "have caveats"
        print(
            f"--fail_on_caveat: {words.count(len(caveats), 'cell')} {have}. To accept "
            "those that you have looked into, add --baseline=FILE --update_baseline."
        )


def _deliver(results: Results, parts: Sequence[Part], outputs: Outputs) -> Results:
    try:
        return destination.deliver(
            results, parts, outputs.output_dir, markdown=outputs.markdown, template=outputs.template
        )
    except (ReportError, UsageError):  # The table may be all that the user gets.
        terminal.print_summary(results, sys.stdout)
        raise


def _writable(flag: str, location: str | None) -> Path | None:
    if not location:
        return None
    if storage.is_remote(location):
        raise UsageError(f"--{flag} takes a local file, and {location} is a URL.")
    path = destination.local_path(location)
    files.check_writable(path)
    return path


def _write_for_ci(results: Results, outputs: Outputs, passed: bool) -> None:
    if outputs.junit_xml:
        from jaxcross.reports.ci.junit import junit_xml

        files.write_atomically(
            outputs.junit_xml, junit_xml(results, fail_on_caveat=outputs.refuses_any_caveat)
        )
    if outputs.step_output:
        from jaxcross.reports.ci.step import step_output

        place = outputs.output_dir
        place = place if storage.is_remote(place) else str(destination.local_path(place).resolve())
        text = step_output(results, place, gate_passed=passed, markdown=outputs.markdown)
        files.write_atomically(outputs.step_output, text)
    if outputs.executor_input:
        from jaxcross.harness.cli.component import fill_outputs

        fill_outputs(outputs.executor_input, results, outputs.output_dir, passed)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        from jaxcross.reports.ci.job_summary import append_job_summary

        try:
            append_job_summary(results, Path(summary))
        except ReportError as error:  # Nobody asked for it, and a container may not reach it.
            print(f"jaxcross: No job summary. {error}", file=sys.stderr)
