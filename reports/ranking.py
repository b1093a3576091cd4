"""Which of a row's passing cells is the fastest, and which the smallest."""

from __future__ import annotations

from collections.abc import Iterable

from jaxcross.reports.results import CellResult, Status, Timing


def distinguishable(one: Timing, other: Timing) -> bool:
    """Whether two latencies differ by more than their spreads, the middle halves of the calls."""
    return one.p75_seconds < other.p25_seconds or other.p75_seconds < one.p25_seconds


def true_timing(cell: CellResult) -> Timing | None:
    """The cell's timing, unless the CPU stood in for its GPU: that says nothing of a device."""
    return None if cell.placement and cell.placement.software else cell.timing


def fastest(cells: Iterable[CellResult]) -> list[CellResult]:
    """The cell with the lowest median, and all that cannot be told from it, in the given order."""
    timed = [(c, timing) for c in cells if c.status == Status.PASS and (timing := true_timing(c))]
    if not timed:
        return []
    best = min((timing for _, timing in timed), key=lambda timing: timing.median_seconds)
    return [cell for cell, timing in timed if not distinguishable(timing, best)]


def smallest(cells: Iterable[CellResult]) -> list[CellResult]:
    """The cells with the smallest artifact."""
    sized = [c for c in cells if c.status == Status.PASS and c.artifact_bytes is not None]
    least = min((cell.artifact_bytes or 0 for cell in sized), default=None)
    return [cell for cell in sized if cell.artifact_bytes == least]
