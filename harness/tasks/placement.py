"""Where a cell's file ran, as its record and its caveat."""

from __future__ import annotations

import traceback
from collections import Counter
from dataclasses import replace
from pathlib import Path

from jaxcross.converters.base import Converter
from jaxcross.converters.placement import Placed, Where
from jaxcross.reports import words
from jaxcross.reports.results import Caveat, CaveatKind, CellResult, Fallback, Placement


def with_placement(
    converter: Converter, result: CellResult, artifact_dir: Path, may_pass: bool
) -> CellResult:
    """Asks a converter that is still open."""
    if not isinstance(converter, Placed) or result.artifact_bytes is None:
        return result
    try:
        placement = _record(converter.where(artifact_dir))
    except Exception as error:  # Such as of a file that no library can read.
        traceback.print_exception(error)
        return replace(result, notes=(*result.notes, f"It is not known where it ran: {error}"))
    caveats = [_caveat(placement)] if may_pass and placement.falls_back else []
    return replace(result, placement=placement, caveats=(*result.caveats, *caveats))


def _record(where: Where) -> Placement:
    counts = Counter((op.kind, op.source) for op in where.on_cpu)
    modules = {(op.kind, op.source): op.module for op in reversed(where.on_cpu)}
    fallbacks = tuple(
        Fallback(kind, count, source, modules[kind, source])
        for (kind, source), count in counts.items()
    )
    return Placement(
        where.adapter, where.gpu, where.software, where.delegated, fallbacks, where.oldest_runtime
    )


def _caveat(placement: Placement) -> Caveat:
    named = [f"{op.op} at {op.source}".removesuffix(" at ") for op in placement.fallbacks]
    share = placement.delegated
    opening = (
        "The CPU ran some ops" if share is None else f"The GPU ran {int(100 * share)}% of the ops"
    )
    which = f" It left these to the CPU: {words.some(named, 6)}." if named else ""
    remedy = "Each move between the two costs time. Write those lines another way, or move them out"
    return Caveat(CaveatKind.FALLBACK, f"{opening}.{which} {remedy} of the model.")
