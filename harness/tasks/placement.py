"""Where a cell's file ran and what that runtime can get wrong, as its record and caveats."""

from __future__ import annotations

import traceback
from collections import Counter
from dataclasses import replace
from pathlib import Path

from jaxcross.converters.base import Converter
from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.converters.placement import ReportsLocation, RunLocation
from jaxcross.harness.tracebacks import describe
from jaxcross.reports import words
from jaxcross.reports.results import Caveat, CaveatKind, CellResult, Fallback, Placement


def with_placement(
    converter: Converter, result: CellResult, artifact_dir: Path, may_pass: bool
) -> CellResult:
    """Asks a converter that is still open where its file ran, and which hazards it meets."""
    if result.artifact_bytes is None:
        return result
    if may_pass and isinstance(converter, ColumnConverter):
        result = replace(result, caveats=(*result.caveats, *_hazards(converter)))
    if not isinstance(converter, ReportsLocation):
        return result
    try:
        if (where := converter.where(artifact_dir)) is None:
            return result
        placement = _record(where)
    except Exception as error:  # For example, no library can read the file.
        unknown = _unchecked("where it ran, or what runtime it needs", error)
        if may_pass:
            return replace(result, caveats=(*result.caveats, unknown))
        return replace(result, notes=(*result.notes, unknown.message))
    caveats = [_caveat(placement)] if may_pass and placement.falls_back else []
    if may_pass and where.unchecked:
        caveats.append(Caveat(CaveatKind.UNCHECKED, where.unchecked))
    return replace(result, placement=placement, caveats=(*result.caveats, *caveats))


def _hazards(converter: ColumnConverter) -> list[Caveat]:
    try:
        met = converter.hazards_met()
    except Exception as error:
        return [_unchecked("whether the runtime can differ from JAX on other values", error)]
    caveats = []
    for each in met:
        named = dict.fromkeys(f"{op.kind} at {op.source}".removesuffix(" at ") for op in each.ops)
        message = f"The model has {words.some(list(named), 4)}. {each.effect}"
        caveats.append(Caveat(CaveatKind.RUNTIME, message))
    return list(dict.fromkeys(caveats))


def _unchecked(question: str, error: Exception) -> Caveat:
    traceback.print_exception(error)
    remedy = "Run it again, and report it if it stays."
    return Caveat(CaveatKind.UNCHECKED, f"It is not known {question}: {describe(error)}\n{remedy}")


def _record(where: RunLocation) -> Placement:
    counts = Counter((op.kind, op.source) for op in where.on_cpu)
    modules = {(op.kind, op.source): op.module for op in reversed(where.on_cpu)}
    fallbacks = tuple(
        Fallback(kind, count, source, modules[kind, source])
        for (kind, source), count in counts.items()
    )
    return Placement(
        where.adapter,
        where.gpu,
        where.software,
        where.delegated,
        fallbacks,
        where.oldest_runtime,
        where.backend,
        where.accelerator,
        where.arena_bytes,
        where.flash_bytes,
    )


def _caveat(placement: Placement) -> Caveat:
    named = [f"{op.op} at {op.source}".removesuffix(" at ") for op in placement.fallbacks]
    share, device = placement.delegated, placement.accelerator or "GPU"
    opening = "The CPU ran some ops"
    if share is not None:
        opening = f"The {device} ran {int(100 * share)}% of the ops"
    which = f" It left these to the CPU: {words.some(named, 6)}." if named else ""
    remedy = "Each move between the two costs time. Write those lines another way, or move them out"
    return Caveat(CaveatKind.FALLBACK, f"{opening}.{which} {remedy} of the model.")
