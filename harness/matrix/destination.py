"""Results by location, local or remote: putting them there, and fetching them."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from jaxcross.converters.folders import locked
from jaxcross.harness import storage
from jaxcross.harness.errors import UsageError
from jaxcross.reports import files, store
from jaxcross.reports.errors import ReportError
from jaxcross.reports.folder import OUR_FOLDERS, Part, fill_folder
from jaxcross.reports.results import Results
from jaxcross.reports.write import refuse_foreign_files


def local_path(location: str) -> Path:
    """The path of a location that is not remote. A shell leaves the tilde of --flag=~/x alone."""
    return Path(os.path.expanduser(location.removeprefix("file://")))


def run_part(results: Results, folder: Path) -> Part:
    """A run that has just ended, with the temporary folder that holds its logs and artifacts."""
    return Part(folder / store.RESULTS_FILE, results, temporary=True)


def check_output_dir(output_dir: str) -> None:
    """Refuses a place that no report can be written to, and leaves nothing there."""
    if not output_dir.strip():
        raise UsageError("--output_dir is empty. Give a folder, or leave the flag out.")
    if storage.is_remote(output_dir):
        storage.check_writable(output_dir)
        return
    try:
        files.check_writable(local_path(output_dir) / store.RESULTS_FILE)
        refuse_foreign_files(local_path(output_dir))
    except ReportError as error:
        raise UsageError(str(error)) from error


def deliver(
    results: Results,
    parts: Sequence[Part],
    output_dir: str,
    *,
    markdown: bool = True,
    template: str | None = None,
) -> Results:
    """Writes the report and the parts' files to a folder or a URL. Prints nothing."""
    if not storage.is_remote(output_dir):
        folder = local_path(output_dir)
        with files.writing(folder), locked(folder):
            return fill_folder(folder, results, parts, markdown=markdown, template=template)
    folder = Path(tempfile.mkdtemp(prefix="jaxcross-report-"))
    try:
        return fill_folder(folder, results, parts, markdown=markdown, template=template)
    finally:
        try:
            storage.upload(folder, output_dir)
        except UsageError as error:
            raise UsageError(f"{error} The report is kept in {folder}.") from error
        shutil.rmtree(folder)


def fetch_part(location: str, stack: contextlib.ExitStack, *, with_files: bool) -> Part:
    """Loads a results file, or the one in a folder. Downloads last as long as `stack`."""
    if storage.describe(location).is_folder:
        location = storage.join(location, store.RESULTS_FILE)
    path = stack.enter_context(storage.local_copy(location))
    part = Part(path, store.load(path, name=location))
    if with_files and storage.is_remote(location):
        for entry in storage.list_folder(location.rpartition("/")[0]):
            if entry.is_folder and entry.name in OUR_FOLDERS:
                storage.fetch(entry.location, path.parent).rename(path.parent / entry.name)
    return part
