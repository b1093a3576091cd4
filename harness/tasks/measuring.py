"""What all timings share."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence

import numpy as np
import psutil

from jaxcross.reports.results import Timing


def timing_of(load: float, first: float, times: Sequence[float], memory: Sequence[int]) -> Timing:
    """From the seconds of loading, of the first call and of each warm one."""
    p25, median, p75, p95 = map(float, np.percentile(times, [25, 50, 75, 95]))
    return Timing(load, first, median, p25, p75, p95, len(times), max(memory) - memory[0])


@contextlib.contextmanager
def memory_samples() -> Iterator[list[int]]:
    """Samples the memory of this process and its children, such as Node, during the block."""
    own = psutil.Process()
    family, done = [own, *own.children(recursive=True)], threading.Event()

    def held() -> int:
        total = 0
        for process in family:
            with contextlib.suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def watch() -> None:
        while not done.wait(0.005):
            samples.append(held())

    samples, watcher = [held()], threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()
        family = [own, *own.children(recursive=True)]
        samples.append(held())
