"""Finding the calls that are far slower than JAX or copy the state, and the lines that take time.

Times are the least CPU time of a few calls, which other processes barely change.
"""

from __future__ import annotations

import contextlib
import math
import time
import traceback
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import psutil

from jaxcross.converters.base import Converter
from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.converters.columns.profilers.calls import ProfiledCall, Profiler, shares
from jaxcross.converters.loaders.session import FileSession, Session
from jaxcross.converters.placement import FileOp
from jaxcross.converters.runtimes.hosts.device import OverSsh
from jaxcross.converters.runtimes.hosts.worker import InWorker
from jaxcross.harness.models.runs.timed_calls import repeated, timed_calls
from jaxcross.harness.tasks.conversion import call
from jaxcross.harness.tasks.row_store import LoadedRow, load_row
from jaxcross.harness.tasks.specs import ColumnSpec, RowSpec
from jaxcross.harness.tasks.start import make_converter
from jaxcross.harness.tracebacks import describe
from jaxcross.harness.verdicts.runs import Run
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import CellResult, LineTime, SlowCall

_TIMES_JAX = 5
# A call's fixed cost stays below this: in a runtime that has a profiler, and in any other.
_FIXED_SECONDS, _FIXED_SECONDS_ELSEWHERE = 0.001, 0.02
_LEAST_COPIED_BYTES = 2**20
_FILE_SECONDS = 0.2  # For repeating a call that seems slow.
_LEAST_SHARE, _MOST_LINES = 0.01, 10


def with_slow_calls(
    result: CellResult, row: LoadedRow, converter: Converter, session: Session
) -> CellResult:
    """Adds the entry points that are slow. One that is not slow costs a single call."""
    if result.placement and (result.placement.is_accelerated or result.placement.software):
        return result
    if isinstance(converter, ColumnConverter) and isinstance(converter.host, OverSsh):
        return result  # JAX's time is that of another machine.
    stage("timing a call")
    fixed = _FIXED_SECONDS if profiler_of(converter) else _FIXED_SECONDS_ELSEWHERE
    slow = []
    try:
        for entry, single in timed_calls(row.reference.trials):
            in_jax = row.extra.jax_seconds.get(entry, math.inf)
            seconds = _seconds_over(max(_TIMES_JAX * in_jax, fixed), session, single)
            copied = _copied_bytes(session, single)
            if seconds or copied:
                slow.append(SlowCall(entry, seconds, seconds and in_jax, copied))
    except Exception as error:
        traceback.print_exception(error)
        return replace(result, notes=(*result.notes, f"Not timed: {describe(error)}"))
    return replace(result, slow=tuple(slow))


def profile(spec: RowSpec, column: ColumnSpec, artifact_dir: Path) -> tuple[LineTime, ...]:
    """Returns the costliest lines of each entry point. Nothing if the runtime has no profiler."""
    stage("profiling")
    if not (profiler := profiler_of(make_converter(column))):
        return ()
    lines = []
    for entry, single in timed_calls(load_row(spec).reference.trials):
        profiled = ProfiledCall.of(artifact_dir, entry, single.steps[0].inputs, single.initial)
        lines += _by_line(entry, shares(profiler, profiled))
    return tuple(lines)


def profiler_of(converter: Converter) -> Profiler | None:
    """Returns the runtime's profiler, if it has one and the worker itself runs it on the CPU."""
    if not isinstance(converter, ColumnConverter) or not isinstance(converter.host, InWorker):
        return None
    return None if converter.settings.provider else converter.column.runtime.profiler()


def _by_line(entry: str, of_ops: dict[FileOp, float]) -> list[LineTime]:
    ops = defaultdict[str, list[FileOp]](list)
    for op in of_ops:
        ops[op.source].append(op)
    lines = [
        LineTime(source, sum(of_ops[op] for op in each), _kinds(each), entry)
        for source, each in ops.items()
    ]
    lines.sort(key=lambda line: -line.share)
    return [line for line in lines[:_MOST_LINES] if line.share >= _LEAST_SHARE] or lines[:1]


def _kinds(ops: list[FileOp]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(op.kind for op in ops))[:3]


def _seconds_over(limit: float, session: Session, single: Run) -> float | None:
    """Returns the least time of a call, unless one keeps within the limit."""
    least = math.inf
    for taken in repeated(lambda: _seconds(session, single), _FILE_SECONDS, least=2):
        if (least := min(least, taken)) <= limit:
            return None
    return least


def _seconds(session: Session, single: Run) -> float:
    """Times a call by the clock or in CPU time, that of a runtime's own process included."""
    is_remote = session.own_seconds is not None
    others = psutil.Process().children(recursive=True) if is_remote else []

    def cpu_seconds() -> float:
        total = time.process_time()
        for process in others:
            with contextlib.suppress(psutil.Error):
                total += sum(process.cpu_times()[:2])
        return total

    session.set_state([leaf.copy() for leaf in single.initial])
    cpu, clock = cpu_seconds(), time.perf_counter()
    call(session, single.steps[0].entry, single.steps[0].inputs)
    return min(session.own_seconds or time.perf_counter() - clock, cpu_seconds() - cpu)


def _copied_bytes(session: Session, single: Run) -> int:
    """The size of the leaves that a call copies whole, though it changes little of them."""
    leaves = {index for index, write in enumerate(single.writes[0]) if write.places is not None}
    if leaves and isinstance(session, FileSession):
        entry = session.layout.entries[single.steps[0].entry]
        leaves &= {*entry.reads} & {*entry.writes}
        leaves -= set() if session.copies_state else {*entry.in_place}
    size = sum(single.initial[index].nbytes for index in leaves)
    return size if size >= _LEAST_COPIED_BYTES else 0
