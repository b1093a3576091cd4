"""Which status a task that did not return stands for, and whose fault it is."""

from __future__ import annotations

import errno
import os
from dataclasses import replace
from pathlib import Path

from jaxcross.harness.errors import UsageError
from jaxcross.harness.matrix.plan import Column
from jaxcross.harness.matrix.specs import CellSpec, RowSpec
from jaxcross.harness.workers.protocol import Died, Failure, NotStarted, Raised, TimedOut
from jaxcross.reports.results import CellResult, Status

_NEARLY_FULL_BYTES = 4 << 30


def of_model(row: RowSpec, column: Column, failure: Failure, verb: str) -> CellResult:
    """The cell of a row that JAX could not build, trace or run. Wrong use ends the run."""
    if isinstance(failure, NotStarted):
        raise UsageError(f"A worker could not start: {failure.message}")
    if isinstance(failure, Raised) and failure.wrong_use:
        raise UsageError(failure.message)
    stop_if_disk_is_full(failure.message, row.model.folder)
    message = f"JAX could not {verb} the model. {failure.message}"
    return CellResult(row.name, column.name, Status.MODEL_ERROR, message, traceback=_trace(failure))


def of_cell(cell: CellSpec, column: Column, failure: Failure) -> CellResult:
    """The cell whose worker died, hung or could not start the back end."""
    message = failure.message
    match failure:
        case Died():
            status = Status.CRASH
        case TimedOut():
            status = Status.TIMEOUT
        case NotStarted(warmup) if warmup == column.warmups[-1]:
            status = Status.UNAVAILABLE
        case _:  # The cell catches what a converter raises, so this came from loading the model.
            return of_model(cell.row, column, failure, "load")
    return CellResult(cell.row.name, column.name, status, message, traceback=_trace(failure))


def unreviewed(result: CellResult, failure: Failure) -> CellResult:
    """A mismatch whose review did not end."""
    note = f"No second opinion in float64: {failure.message.splitlines()[0]}"
    return replace(result, notes=(*result.notes, note))


def stop_if_disk_is_full(message: str, folder: Path) -> None:
    """Ends the run, rather than blame a model or a converter for a full disk."""
    if os.strerror(errno.ENOSPC) not in message:
        return
    disk = os.statvfs(folder)
    if disk.f_bavail * disk.f_frsize < _NEARLY_FULL_BYTES:
        raise UsageError(
            "The disk that holds temporary files is full. Free some space, or set TMPDIR to a "
            "folder on another disk. Cells that had finished are in the cache."
        )


def _trace(failure: Failure) -> str:
    cause = failure.cause if isinstance(failure, NotStarted) else failure
    return cause.traceback if isinstance(cause, Raised) else ""
