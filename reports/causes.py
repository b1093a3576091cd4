"""Each cause of a failure and each caveat once, with its cells and what to do about it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from jaxcross.reports import matrix, remedies, words
from jaxcross.reports.remedies import Remedy
from jaxcross.reports.results import (
    Caveat,
    CaveatKind,
    CellResult,
    Change,
    ChangeKind,
    Gate,
    KnownFailure,
    Results,
    Status,
)

_VERBS = {
    Status.CONVERTED: ("was not run on", "were not run on"),
    Status.MISMATCH: ("differs from JAX on", "differ from JAX on"),
    Status.CONVERT_ERROR: ("cannot convert", "cannot convert"),
    Status.RUN_ERROR: ("cannot run", "cannot run"),
    Status.CRASH: ("crashes on", "crash on"),
    Status.TIMEOUT: ("times out on", "time out on"),
    Status.UNAVAILABLE: ("is unavailable for", "are unavailable for"),
    Status.PASS: ("has a caveat on", "have a caveat on"),
}
_MAX_NAMED = 3


@dataclass(frozen=True)
class Case:
    """A cell that belongs to a cause, with its own message and advice.

    Attributes:
        new: Whether the cell fails the gate.
        reason: The baseline's reason for expecting the failure, maybe empty. None if unexpected.
    """

    cell: CellResult
    message: str
    steps: list[Remedy]
    new: bool
    reason: str | None = None

    @property
    def further(self) -> int:
        """How many causes the cell has beside this one: findings of `explain`, or caveats."""
        passes = self.cell.status == Status.PASS
        return max(len(set(self.cell.caveats) if passes else self.cell.findings) - 1, 0)

    @property
    def advice(self) -> words.Phrase:
        """The cell's own remedies."""
        return _with_further(self.steps, [self])


@dataclass(frozen=True)
class Cause:
    """Cells that fail for one cause, or have one caveat.

    Attributes:
        kind: The cells' status, or the kind of their caveat.
        number: From 1, the most pressing first, and the caveats after the failures.
    """

    kind: str
    cases: list[Case]
    number: int = 0

    @property
    def new(self) -> bool:
        """Whether any of the cells fails the gate."""
        return any(case.new for case in self.cases)

    @property
    def reasons(self) -> list[str]:
        """Each reason for which the baseline expects some of its cells."""
        return list(dict.fromkeys(case.reason for case in self.cases if case.reason is not None))

    @property
    def is_caveat(self) -> bool:
        """Whether the cause is a caveat on cells that pass."""
        return self.cases[0].cell.status == Status.PASS

    @property
    def message(self) -> str:
        """The first cell's message. The other cells' differ at most in numbers and paths."""
        return self.cases[0].message

    @property
    def title(self) -> words.Phrase:
        """A heading, such as "`iree` cannot convert 6 models"."""
        examples = list(dict.fromkeys(case.cell.example for case in self.cases))
        converters = list(dict.fromkeys(case.cell.converter for case in self.cases))
        status = self.cases[0].cell.status
        whom = "`{}`" if len(examples) == 1 else words.count(len(examples), "model")
        if status == Status.MODEL_ERROR:
            return words.phrase(f"JAX itself cannot run {whom}", *examples)
        verb = _VERBS[status][len(converters) > 1]
        if len(converters) > _MAX_NAMED:
            return words.phrase(f"{len(converters)} converters {verb} {whom}", *examples)
        who = words.listed(["`{}`"] * len(converters))
        return words.phrase(f"{who} {verb} {whom}", *converters, *examples)

    @property
    def advice(self) -> words.Phrase:
        """The remedies that help every cell or, if none does, those for the first cell."""
        first, *others = (case.steps for case in self.cases)
        shared = [step for step in first if all(step in steps for steps in others)]
        culprits = {_first_culprit(case.cell) for case in self.cases}
        if len(culprits) > 1 and None not in culprits and not self.is_caveat:
            shared.append(remedies.REWRITE_EACH)
        shared.sort(key=lambda step: step == remedies.REPORT)
        return _with_further(shared or first, self.cases)


def _with_further(steps: Sequence[Remedy], cases: Sequence[Case]) -> words.Phrase:
    """The remedies in words, and then a warning if mending this cause leaves others."""
    *start, end = remedies.in_words(steps)
    if len(cases) == 1 and cases[0].further:
        end += f" The cell has {words.count(cases[0].further, 'further cause')}."
    elif count := sum(bool(case.further) for case in cases):
        end += f" {count:,} of these cells {'has' if count == 1 else 'have'} further causes."
    return (*start, end)


def find(results: Results) -> list[Cause]:
    """Finds a run's causes, the most pressing first.

    What fails the gate comes first, then what keeps a model from shipping, then the commonest.
    """
    table = set(matrix.places(results))
    results = replace(results, cells=tuple(c for c in results.cells if _place(c) in table))
    shipping = {cell.example for cell in results.cells if cell.status == Status.PASS}
    gate = results.gate or Gate(passed=True)
    ordered = sorted(
        [*_failures(results, gate), *_caveats(results, gate)],
        key=lambda cause: (
            cause.is_caveat,
            not cause.new,
            all(case.cell.example in shipping for case in cause.cases),
            -len(cause.cases),
        ),
    )
    return [replace(cause, number=number) for number, cause in enumerate(ordered, 1)]


def _failures(results: Results, gate: Gate) -> Iterator[Cause]:
    advice = remedies.Remedies(results)
    new = {_place(change) for change in gate.changes if change.fails}
    reasons = {_place(failure): failure.reason for failure in gate.known_failures}
    found = matrix.by_cause(matrix.by_place(results).values())
    for groups in matrix.group(found, _merged).values():
        alike = [cell for cells in groups for cell in cells]
        cases = [
            Case(c, c.message, advice.for_failure(c), _place(c) in new, reasons.get(_place(c)))
            for c in alike
        ]
        yield Cause(str(alike[0].status), cases)


def _caveats(results: Results, gate: Gate) -> Iterator[Cause]:
    new = {_place(c) for c in gate.changes if c.fails and c.kind == ChangeKind.NEW_CAVEAT}
    found = [(c, each) for c in matrix.with_caveats(results) for each in dict.fromkeys(c.caveats)]
    for pairs in matrix.group(found, lambda pair: _sameness(*pair)).values():
        kind = str(pairs[0][1].kind)
        steps = [remedies.for_caveat(kind)]
        yield Cause(kind, [Case(c, each.message, steps, _place(c) in new) for c, each in pairs])


def _merged(cells: Sequence[CellResult]) -> Hashable:
    """Joins equal errors of JAX's own, as in all the rows of a model that cannot be built."""
    return cells[0].message if cells[0].status == Status.MODEL_ERROR else _place(cells[0])


def _place(record: CellResult | Change | KnownFailure) -> matrix.Place:
    return record.example, record.converter


def by_place(causes: Sequence[Cause]) -> dict[matrix.Place, list[tuple[Cause, Case]]]:
    """The causes of each cell that has any. Only caveats give a cell several."""
    pairs = ((cause, case) for cause in causes for case in cause.cases)
    return matrix.group(pairs, lambda pair: _place(pair[1].cell))


def _sameness(cell: CellResult, caveat: Caveat) -> Hashable:
    if caveat.kind in (CaveatKind.PROBE, CaveatKind.WEIGHTS, CaveatKind.BRANCH):
        # As with a mismatch, these read alike whatever is behind them.
        return cell.example, caveat
    return caveat.kind, matrix.without_particulars(caveat.message)


def _first_culprit(cell: CellResult) -> tuple[str, str] | None:
    culprits = (each for finding in cell.findings for each in finding.culprits if each.source)
    return next(((each.primitive, each.source) for each in culprits), None)
