"""Timing a command, with its use of the cores and its memory, and two functions side by side."""

from __future__ import annotations

import contextlib
import json
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

JAXCROSS = (sys.executable, "-m", "jaxcross")


@dataclass(frozen=True)
class Measured:
    """One command's cost.

    Attributes:
        busy: The share of the time that the machine's cores worked, so run nothing else.
        peak_bytes: The most that its processes held together, shared pages counted once.
    """

    seconds: float
    busy: float
    peak_bytes: int


def measure(*command: object, cwd: Path, memory: bool = False) -> Measured:
    """Runs a command in silence. Watching its `memory` slows it a little."""
    psutil.cpu_percent()
    started, peak = time.perf_counter(), 0
    with (cwd / "command.log").open("w") as log:
        process = subprocess.Popen(list(map(str, command)), cwd=cwd, stdout=log, stderr=log)
        while memory and process.poll() is None:
            peak = max(peak, _held(process.pid))
            time.sleep(0.2)
        if process.wait():
            sys.exit((cwd / "command.log").read_text())
    return Measured(time.perf_counter() - started, psutil.cpu_percent() / 100, peak)


def in_turns(ours: Callable[[], Any], theirs: Callable[[], Any], turns: int) -> list[str]:
    """The median milliseconds of each, and the median of their ratio. Each goes first in turn."""
    times = []
    for turn in range(turns):
        order = 1 if turn % 2 else -1
        times.append([timeit.timeit(run, number=1) for run in (ours, theirs)[::order]][::order])
    medians = [f"{1000 * statistics.median(column):.1f}" for column in zip(*times, strict=True)]
    return [*medians, f"{statistics.median(a / b for a, b in times):.2f}"]


def results_in(cwd: Path) -> Any:
    """The results.json of the last run there."""
    return json.loads((cwd / "jaxcross-report/results.json").read_text())


def _held(pid: int) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total
