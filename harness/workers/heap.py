"""Garbage collection in a worker: seldom by count, and at once when memory has grown.

Python collects by the number of objects made. Imports and tracing make millions that live on,
while a converter's dead graph is a few objects that hold gigabytes.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
from collections.abc import Iterator

import psutil

_THRESHOLDS = (30_000, 2, 2)  # Full collections stay frequent, as `lasting` makes them cheap.
_GROWTH_BYTES = 400 << 20


class Heap:
    """Watches this process's memory. Creating a `Heap` makes automatic collections rarer."""

    def __init__(self) -> None:
        gc.set_threshold(*_THRESHOLDS)
        self._process = psutil.Process()
        self._floor = self._process.memory_info().rss

    def tidy(self) -> None:
        """Frees the garbage of the work so far, if that has added much."""
        held = self._process.memory_info().rss
        if held > self._floor + _GROWTH_BYTES:
            gc.collect()
            if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it.
                trim(0)
            self._floor = self._process.memory_info().rss
        self._floor = min(self._floor, held)


@contextlib.contextmanager
def lasting() -> Iterator[None]:
    """Pauses the collector during imports, and has it ignore their objects from then on."""
    enabled = gc.isenabled()
    gc.collect()  # What is garbage already would be kept for good.
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if enabled:
            gc.enable()
