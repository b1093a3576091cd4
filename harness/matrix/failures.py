"""Which status a task that did not return stands for, and whose fault it is."""

from __future__ import annotations

import errno
import os
from dataclasses import replace
from pathlib import Path

from jaxcross.harness.errors import UsageError
from jaxcross.harness.machine_faults import machine_fault
from jaxcross.harness.matrix.plan import PlannedColumn
from jaxcross.harness.tasks.specs import CellSpec, CheckedCell, Interrupted, RowSpec
from jaxcross.harness.workers.protocol import Died, Failure, NotStarted, Raised, TimedOut
from jaxcross.reports.results import Caveat, CaveatKind, CellResult, Status

_NEARLY_FULL_BYTES, _FULL_BYTES = 4 << 30, 1 << 20


def model_error(row: RowSpec, column: PlannedColumn, failure: Failure, verb: str) -> CellResult:
    """The cell of a row that JAX could not build, trace or run. Wrong use ends the run."""
    if isinstance(failure, NotStarted):
        raise UsageError(f"A worker could not start: {failure.message}")
    if isinstance(failure, Raised) and failure.wrong_use:
        raise UsageError(failure.message)
    stop_if_disk_is_full(failure.message, row.model.folder)
    message = f"JAX could not {verb} the model. {failure.message}"
    return CellResult(row.name, column.name, Status.MODEL_ERROR, message, traceback=_trace(failure))


def _lost_worker(cell: CellSpec, column: PlannedColumn, failure: Failure) -> CellResult:
    """The cell whose worker died, hung or could not start the back end."""
    message = failure.message
    match failure:
        case Died(exit_code=code):
            return CellResult(cell.row.name, column.name, Status.CRASH, message, exit_code=code)
        case TimedOut():
            status = Status.TIMEOUT
        case NotStarted(warmup, cause) if warmup == column.warmups[-1]:
            if isinstance(cause, Raised) and cause.wrong_use:
                raise UsageError(cause.message)
            status = Status.UNAVAILABLE
        case _:  # The cell catches what a converter raises, so this came from loading the model.
            return model_error(cell.row, column, failure, "load")
    return CellResult(cell.row.name, column.name, status, message, traceback=_trace(failure))


def unfinished_cell(cell: CellSpec, column: PlannedColumn, failure: Failure) -> CheckedCell:
    """A cell whose task did not return. If its trials were judged by then, that is a caveat."""
    partial: Interrupted | None = failure.provisional
    if partial is None:
        return CheckedCell(_lost_worker(cell, column, failure))
    result = partial.checked.result
    if isinstance(failure, Died | TimedOut):
        caveat = replace(partial.caveat, message=partial.caveat.message + failure.message)
        result = replace(result, caveats=(*result.caveats, caveat))
    else:  # What a converter raises is caught, so this is jaxcross's own fault.
        message = (
            "The probes and generic weights were not all tried, as jaxcross failed. Please report "
            f"that. {failure.message}"
        )
        result = replace(result, caveats=(*result.caveats, Caveat(CaveatKind.UNCHECKED, message)))
    return replace(partial.checked, result=result)


def is_repeatable_crash(column: PlannedColumn, failure: Failure, log: str) -> bool:
    """Whether a built-in column's back end faulted by itself, so that it would again.

    The pool reports a memory fault only from a worker that had checked no other cell.
    """
    faulted = isinstance(failure, Died) and failure.of_bad_memory
    return faulted and not column.entry.is_plugin and not machine_fault(log)


def unprobed_caveat(failure: Failure) -> Caveat:
    """The caveat on the cells of a row whose trials JAX ran, and whose probes it did not end."""
    remedy = "Raise --timeout, or pass" if isinstance(failure, TimedOut) else "Pass"
    return Caveat(
        CaveatKind.UNCHECKED,
        "No probe and no generic weights were tried, and it is not known which branches ran, as "
        f"JAX itself failed. {failure.message.splitlines()[0]}\n"
        f"{remedy} --inputs that span the values which the model will meet.",
    )


def without_review(result: CellResult, failure: Failure) -> CellResult:
    """Notes on a cell that the second opinion on its mismatch or caveat did not finish."""
    note = f"No second opinion on rounding: {failure.message.splitlines()[0]}"
    note += " Raise --timeout." if isinstance(failure, TimedOut) else ""
    caveats = (*result.caveats, Caveat(CaveatKind.UNCHECKED, note))
    passes = result.status is Status.PASS
    return replace(result, notes=(*result.notes, note), caveats=caveats if passes else ())


def with_machine_fault(result: CellResult, log: str, folder: Path) -> CellResult | None:
    """Adds a note to a cell that may have failed for lack of disk or memory. Else returns None.

    A library may hide the cause, and say only that a file is damaged. So its log counts too, and
    so does a disk that is full now.
    """
    failed = result.status in (Status.CONVERT_ERROR, Status.RUN_ERROR)
    kept = tuple(caveat for caveat in result.caveats if not machine_fault(caveat.message))
    said = [caveat.message for caveat in result.caveats]
    cause = machine_fault(result.message, result.traceback, log) if failed else machine_fault(*said)
    if not cause and (said or not result.status.is_ok) and _free_bytes(folder) < _FULL_BYTES:
        cause = "a full disk"
    if not cause:
        return None
    is_incomplete = kept != result.caveats
    what = "The search for caveats is incomplete" if is_incomplete else "This is in doubt"
    note = f"{what}: there are signs of {cause} on this machine. Run it again; it is not cached."
    kept += (Caveat(CaveatKind.UNCHECKED, note),) if is_incomplete else ()
    return replace(result, notes=(*result.notes, note), caveats=kept)


def stop_if_disk_is_full(message: str, folder: Path) -> None:
    """Ends the run, rather than blame a model or a converter for a full disk."""
    if os.strerror(errno.ENOSPC) in message and _free_bytes(folder) < _NEARLY_FULL_BYTES:
        raise UsageError(
            "The disk that holds temporary files is full. Free some space, or set TMPDIR to a "
            "folder on another disk. Cells that had finished are in the cache."
        )


def _free_bytes(folder: Path) -> int:
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize


def _trace(failure: Failure) -> str:
    cause = failure.cause if isinstance(failure, NotStarted) else failure
    return cause.traceback if isinstance(cause, Raised) else ""
