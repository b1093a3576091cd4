"""Running a reproducer, to confirm that it fails."""

from __future__ import annotations

import runpy
import subprocess
import sys
from pathlib import Path

from jaxcross.converters.registry import is_built_in
from jaxcross.harness.explain.records import SCRIPT_FILE, Probed
from jaxcross.harness.tasks.attempt import raised
from jaxcross.harness.tasks.specs import CellSpec
from jaxcross.harness.tasks.start import make_converter
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import CellResult, Status

# The message of every comparison in templates/repro/repro.py.jinja.
_DIFFERS = "differs from JAX"


def run(cell: CellSpec, folder: Path, expected: Status) -> Probed:
    """Runs the script in this worker, which has its back end imported already.

    A script does not say at which stage it raised, so an error gets the `expected` status.
    """
    script = str(folder / SCRIPT_FILE)
    stage("running the reproducer", cell.timeout)
    try:
        runpy.run_path(script, run_name="__main__")
    except Exception as error:
        if isinstance(error, AssertionError) and _DIFFERS in str(error):
            return Probed(CellResult("", "", Status.MISMATCH))
        status = expected if expected is Status.CONVERT_ERROR else Status.RUN_ERROR
        return Probed(raised(make_converter(cell.column), status, error, folder))
    if expected is Status.MISMATCH and not is_built_in(cell.column.name):
        # If the plugin has patched JAX in this process, the script's own reference was wrong too.
        alone = subprocess.run([sys.executable, script], capture_output=True, check=False)
        if alone.returncode and _DIFFERS.encode() in alone.stderr:
            return Probed(CellResult("", "", Status.MISMATCH))
    return Probed(CellResult("", "", Status.PASS))
