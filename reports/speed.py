"""A slow cell, and where a file's time goes, in words."""

from __future__ import annotations

from collections.abc import Iterator

from jaxcross.reports import words
from jaxcross.reports.results import CellResult, LineTime, SlowCall

_LEAST_SHARE, _MOST_LINES = 0.1, 3


def notes(cell: CellResult) -> list[str]:
    """A note for each entry point that is far slower than JAX, or that copies the state."""
    return [" ".join(_sentences(cell, slow)) for slow in cell.slow]


def source(line: LineTime) -> str:
    """The line, or what stands for the ops that the runtime or the converter added."""
    return line.source or "no source line"


def _sentences(cell: CellResult, slow: SlowCall) -> Iterator[str]:
    call = f"call of {slow.entry}" if slow.entry else "call"
    if slow.seconds and slow.jax_seconds:
        ratio = words.number(float(f"{slow.seconds / slow.jax_seconds:.2g}"))
        own, in_jax = words.duration(slow.seconds), words.duration(slow.jax_seconds)
        yield f"A {call} is {ratio} times slower than in JAX: {own} against {in_jax}."
    if slow.copied_bytes:
        size = words.size(slow.copied_bytes)
        yield f"Every {call} copies {size} of the state, and changes little of it."
    if lines := [line for line in cell.profile if line.entry == slow.entry][:_MOST_LINES]:
        shown = [line for line in lines if line.share >= _LEAST_SHARE] or lines
        parts = [f"{source(x)} ({words.share(x.share)}: {', '.join(x.ops)})" for x in shown]
        yield f"The time goes to {words.listed(parts)}."
