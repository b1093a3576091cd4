"""Running a reproducer, to confirm that it fails."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from jaxcross.converters.registry import is_built_in
from jaxcross.harness.explain.records import SCRIPT_FILE, PieceResult
from jaxcross.harness.explain.repro import script
from jaxcross.harness.tasks.attempt import raised
from jaxcross.harness.tasks.specs import CellSpec
from jaxcross.harness.tasks.start import make_converter
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import CellResult, Status


def run(cell: CellSpec, folder: Path, expected: Status) -> PieceResult:
    """Runs the script in this worker, which has its back end imported already.

    A script does not say at which stage it raised, so an error gets the `expected` status.
    """
    path = folder / SCRIPT_FILE
    stage("running the reproducer", cell.timeout)
    try:
        differs = script.outputs_differ(path)
    except Exception as error:
        status = expected if expected is Status.CONVERT_ERROR else Status.RUN_ERROR
        return PieceResult(raised(make_converter(cell.column), status, error, folder))
    if not differs and expected is Status.MISMATCH and not is_built_in(cell.column.name):
        # If the plugin has patched JAX in this process, the script's own reference was wrong too.
        alone = subprocess.run([sys.executable, "-m", script.__name__, path], check=False)
        differs = alone.returncode == script.DIFFERS
    return PieceResult(CellResult("", "", Status.MISMATCH if differs else Status.PASS))
