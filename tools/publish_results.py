"""Renders a run into docs/results/, without its logs and reproducers or this machine's folders.

Usage: python tools/publish_results.py REPORT_FOLDER DESTINATION
"""

import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from jaxcross.reports import store
from jaxcross.reports.results import CellResult
from jaxcross.reports.write import write_report

# The start of an absolute path, up to a library's folder, one of jaxcross's or a run's scratch.
_FOLDERS = re.compile(
    r"(?:/[\w.+-]+)*/"
    r"(?:site-packages/|(?=python3\.\d+/)|(?=jaxcross/)|jaxcross-run-\w+/|(?=\.venv[\w-]*/bin/)"
    r"|(?=benchmarks/))"
)


def _without_files(cell: CellResult) -> CellResult:
    findings = tuple(replace(finding, repro=None) for finding in cell.findings)
    return replace(cell, log=None, artifact=None, traceback="", findings=findings)


def main(source: Path, destination: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        cut = Path(folder, store.RESULTS_FILE)
        cut.write_text(_FOLDERS.sub("", (source / store.RESULTS_FILE).read_text()))
        results = store.load(cut)
    write_report(replace(results, cells=tuple(map(_without_files, results.cells))), destination)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
