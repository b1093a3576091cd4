"""The gate: compares a run with its baseline. docs/ci.md has its truth table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from jaxcross.reports import matrix, signatures, sources, words
from jaxcross.reports.gate.baseline import Baseline, BudgetEntry, ExpectEntry
from jaxcross.reports.gate.matching import CellMatcher
from jaxcross.reports.gate.rows import RowMatcher
from jaxcross.reports.matrix import Place
from jaxcross.reports.results import (
    CellResult,
    Change,
    ChangeKind,
    Gate,
    KnownFailure,
    Placement,
    Results,
    Status,
)

# The kind, the example, the converter and the detail.
_Found: TypeAlias = tuple[ChangeKind, str, str, str]

_STRICT_ONLY = {
    ChangeKind.UNEXPECTED_PASS,
    ChangeKind.LOST_CAVEAT,
    ChangeKind.STALE_ENTRY,
    ChangeKind.UNMEASURED_BUDGET,
}
_RECORDABLE = {
    ChangeKind.NEW_FAILURE,
    ChangeKind.OTHER_FAILURE,
    ChangeKind.DROPPED_CONVERTER,
    ChangeKind.VANISHED_ROW,
    ChangeKind.CHANGED_SIGNATURE,
    ChangeKind.NEW_CAVEAT,
    ChangeKind.LOST_CAVEAT,
    ChangeKind.UNEXPECTED_PASS,
    ChangeKind.STALE_ENTRY,
}


def judge(
    results: Results,
    baseline: Baseline,
    *,
    strict: bool = False,
    fail_on_caveat: bool = False,
    update_command: Sequence[str] = (),
) -> Gate:
    """Compares the run with the baseline. An incomplete or empty run never passes.

    `update_command` is kept in the outcome only if running it would settle a change.
    """
    matcher = CellMatcher(baseline, results)
    governing = matcher.governing(baseline.expectations)
    found = [
        *_dropped(results, baseline, matcher),
        *_stale(baseline, matcher),
        *_rows(results, baseline),
        *_cells(results, governing),
        *_budgets(results, baseline, matcher),
    ]
    found.sort(key=lambda item: list(ChangeKind).index(item[0]))
    fails = dict.fromkeys(_STRICT_ONLY, strict) | {ChangeKind.NEW_CAVEAT: fail_on_caveat}
    changes = tuple(Change(*item, fails=fails.get(item[0], True)) for item in found)
    can_update = results.complete and not matrix.checks_nothing(results)
    recordable = can_update and any(change.kind in _RECORDABLE for change in changes)
    return Gate(
        passed=results.complete and not any(change.fails for change in changes),
        baseline=baseline.name,
        changes=changes,
        known_failures=tuple(_known_failures(results, governing)),
        update_command=tuple(update_command) if recordable else (),
    )


def allowed(entry: ExpectEntry | None) -> tuple[Status, ...]:
    """Returns the statuses that a cell may have. A cell without an entry must pass."""
    return entry.statuses if entry else (Status.PASS,)


def compare(status: Status, expected: Sequence[Status]) -> ChangeKind | None:
    """How one cell differs from what is expected of it, if it does."""
    if status == Status.UNAVAILABLE:
        return ChangeKind.UNAVAILABLE
    if status in expected:
        return None
    if status == Status.PASS or (status == Status.CONVERTED and Status.PASS not in expected):
        return ChangeKind.UNEXPECTED_PASS
    return ChangeKind.NEW_FAILURE if all(s.is_ok for s in expected) else ChangeKind.OTHER_FAILURE


def _cells(results: Results, governing: Mapping[Place, ExpectEntry]) -> Iterator[_Found]:
    cells, places = matrix.by_place(results), matrix.places(results)
    if not places and matrix.checks_nothing(results):
        yield ChangeKind.NO_RESULT, "*", "*", words.NO_CELLS
    for place in places:
        cell, entry = cells.get(place), governing.get(place)
        if cell is None:
            yield ChangeKind.NO_RESULT, *place, "The cell was selected, and did not run."
            continue
        if kind := compare(cell.status, allowed(entry)):
            yield kind, *place, _detail(cell, entry)
        if cell.status == Status.PASS:
            yield from _caveats(cell, entry)


def _known_failures(
    results: Results, governing: Mapping[Place, ExpectEntry]
) -> Iterator[KnownFailure]:
    for place, cell in matrix.by_place(results).items():
        entry = governing.get(place)
        if entry and cell.status != Status.PASS and not compare(cell.status, entry.statuses):
            yield KnownFailure(*place, entry.reason)


def _detail(cell: CellResult, entry: ExpectEntry | None) -> str:
    line = f" (line {entry.line})" if entry else ""
    detail = f"Expected {' or '.join(allowed(entry))}{line}, got {cell.status}"
    return f"{detail}: {words.brief(matrix.cause_of(cell))}" if cell.message else f"{detail}."


def _caveats(cell: CellResult, entry: ExpectEntry | None) -> Iterator[_Found]:
    place, expected = (cell.example, cell.converter), entry.caveats if entry else ()
    for said in words.caveats_beyond(cell, expected):
        yield ChangeKind.NEW_CAVEAT, *place, said
    if entry and (lost := [kind for kind in expected if kind not in matrix.caveat_kinds(cell)]):
        detail = f"Expected a caveat (line {entry.line}) that it does not have: {', '.join(lost)}."
        yield ChangeKind.LOST_CAVEAT, *place, detail


def _rows(results: Results, baseline: Baseline) -> Iterator[_Found]:
    rows = RowMatcher(baseline, results)
    for entry in rows.vanished():
        why = sources.why_gone(entry.harness_file)
        yield ChangeKind.VANISHED_ROW, entry.example, "", f"Line {entry.line}: {why}"
    for entry, said in rows.changed():
        detail = f"Line {entry.line}: {signatures.in_brief(said)}"
        yield ChangeKind.CHANGED_SIGNATURE, entry.example, "", detail
    for entry in rows.stale():
        detail = f"Line {entry.line}: There is no harness file {entry.harness_file}."
        yield ChangeKind.STALE_ENTRY, entry.example, "", detail


def expected_converters(baseline: Baseline) -> tuple[str, ...]:
    """The baseline's list of columns or, where it has none, those that its entries name."""
    if baseline.converters is not None:
        return baseline.converters
    named = (name for entry in baseline.cell_entries for name in entry.converters)
    return tuple(dict.fromkeys(named))


def _dropped(results: Results, baseline: Baseline, matcher: CellMatcher) -> Iterator[_Found]:
    for name in dict.fromkeys(map(matcher.column, expected_converters(baseline))):
        if name in results.left_out:
            yield ChangeKind.DROPPED_CONVERTER, "*", name, words.brief(results.left_out[name], 300)


def _stale(baseline: Baseline, matcher: CellMatcher) -> Iterator[_Found]:
    for entry in baseline.cell_entries:
        if why := matcher.staleness(entry):
            names = ", ".join(entry.examples), ", ".join(entry.converters)
            yield ChangeKind.STALE_ENTRY, *names, f"Line {entry.line}: {why}"
    for name in filter(matcher.is_gone, baseline.converters or ()):
        yield ChangeKind.STALE_ENTRY, "*", name, "It is in `converters`, and is not registered."


def _budgets(results: Results, baseline: Baseline, matcher: CellMatcher) -> Iterator[_Found]:
    cells = matrix.by_place(results)
    for budget in baseline.budgets:
        for place in matcher.cells(budget):
            if place in cells and cells[place].status.is_ok:
                yield from _over_budget(cells[place], budget)


def _fallbacks(cell: CellResult) -> int | None:
    if not (cell.placement and cell.placement.is_accelerated):
        return None
    return max(sum(op.count for op in cell.placement.fallbacks), int(cell.placement.falls_back))


def _over_budget(cell: CellResult, budget: BudgetEntry) -> Iterator[_Found]:
    snr = cell.accuracy.snr_db if cell.accuracy else None
    ratio = cell.timing.jax_ratio if cell.timing else None
    drop = round(cell.metric.drop, 12) if cell.metric else None
    placement = cell.placement or Placement()
    for key, value, limit, unmeasured in (
        ("max_artifact_bytes", cell.artifact_bytes, budget.max_artifact_bytes, "has no artifact"),
        ("min_snr_db", snr, budget.min_snr_db, "has no float output that was compared"),
        ("max_jax_ratio", ratio, budget.max_jax_ratio, "was not timed: use --benchmark"),
        ("max_metric_drop", drop, budget.max_metric_drop, "was not judged by a metric"),
        ("max_fallbacks", _fallbacks(cell), budget.max_fallbacks, "ran on no GPU or NPU"),
        ("max_arena_bytes", placement.arena_bytes, budget.max_arena_bytes, "is not of @micro"),
        ("max_flash_bytes", placement.flash_bytes, budget.max_flash_bytes, "is not of @micro"),
    ):
        if limit is None:
            continue
        place, rule = (cell.example, cell.converter), f"{key} is {limit:,} (line {budget.line})"
        if value is None:
            yield ChangeKind.UNMEASURED_BUDGET, *place, f"{rule}, but the cell {unmeasured}."
        elif not (value >= limit if key.startswith("min") else value <= limit):
            yield (
                ChangeKind.OVER_BUDGET,
                *place,
                f"{rule}, and the cell has {round(value, 3 if abs(value) >= 1 else 6):,}.",
            )
