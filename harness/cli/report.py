"""jaxcross report RESULTS.json [MORE.json ...] [FLAGS]

Renders the report again from a run's results, or merges those of several shards, and applies the
gates. A folder stands for its results.json. Parts that do not make a whole run exit 1.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from absl import flags

from jaxcross.harness import signals, storage
from jaxcross.harness.cli import publish
from jaxcross.harness.cli.arguments import Arguments
from jaxcross.harness.errors import ExitCode, UsageError
from jaxcross.harness.matrix import destination
from jaxcross.reports.folder import Part, remove_part
from jaxcross.reports.merge import merge
from jaxcross.reports.store import RESULTS_FILE
from jaxcross.reports.upgrade import aligned


def define_flags(values: flags.FlagValues) -> None:
    """Defines the flags of the outputs and the gates, and `--remove_parts`."""
    publish.define_flags(values)
    flags.DEFINE_bool(
        "remove_parts", False, "Remove the parts once their merge is written.", values
    )


def main(arguments: Arguments) -> ExitCode:
    """Renders or merges the results."""
    names, remove = arguments.files, arguments.flags.remove_parts
    _check_files(names, remove)
    outputs = publish.prepare(arguments, _from_the_merge(arguments) if remove else None)
    remote = storage.is_remote(outputs.output_dir)
    folder = None if remote else destination.local_path(outputs.output_dir)
    with contextlib.ExitStack() as downloads:
        parts = _fetch(names, downloads)
        merging = len(parts) > 1 or parts[0].results.run.shard is not None
        named = [(name, part.results) for name, part in zip(names, parts, strict=True)]
        results = merge(named) if merging else parts[0].results
        whole = results.complete or not merging
        if not whole and folder and _holds(parts, folder / RESULTS_FILE):
            raise UsageError(
                f"{results.incomplete_reason} An incomplete merge would replace the part in "
                f"{outputs.output_dir}. Mend the parts, or give another --output_dir."
            )
        with signals.uninterrupted():
            code = publish.publish_parts(results, parts, outputs)
            if remove:
                _remove(parts, folder, merged=merging, whole=whole)
    return publish.exit_code(arguments, code if whole else ExitCode.GATE_FAILED)


def _check_files(names: Sequence[str], remove: bool) -> None:
    if not names:
        raise UsageError("Name the results: jaxcross report jaxcross-report/results.json")
    if remove and (urls := [name for name in names if storage.is_remote(name)]):
        raise UsageError(f"--remove_parts removes local files only, and {urls[0]} is a URL.")


def _fetch(names: Sequence[str], downloads: contextlib.ExitStack) -> list[Part]:
    parts = [destination.fetch_part(name, downloads, with_files=True) for name in names]
    runs = aligned([part.results for part in parts], merging=True)
    return [replace(part, results=run) for part, run in zip(parts, runs, strict=True)]


def _remove(parts: Sequence[Part], folder: Path | None, *, merged: bool, whole: bool) -> None:
    if merged and whole:
        for part in parts:
            remove_part(part, folder)
    else:
        why = "nothing was merged" if whole else "the merge is incomplete"
        print(f"Nothing is removed, as {why}.")


def _holds(parts: Sequence[Part], path: Path) -> bool:
    return any(part.path.resolve() == path.resolve() for part in parts)


def _from_the_merge(arguments: Arguments) -> list[str]:
    """The arguments that give the same results once the parts are gone."""
    merged = storage.join(publish.output_dir_of(arguments), RESULTS_FILE)
    gates = [f"--{n}" for n in ("strict_baseline", "fail_on_caveat") if arguments.flags[n].value]
    return [merged, *arguments.given(["output_dir", "template", "baseline"]), *gates]
