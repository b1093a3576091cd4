"""The search for the causes of one failing cell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from jaxcross.harness.explain import deferred
from jaxcross.harness.explain.records import JaxprScope, View, error_ratio
from jaxcross.harness.explain.search.findings import FindingWriter
from jaxcross.harness.explain.search.narrowing import FailingPart, fewest, narrow
from jaxcross.harness.explain.search.patched import search_patched
from jaxcross.harness.explain.search.runner import (
    BudgetSpentError,
    PieceRunner,
    SearchScope,
    SearchStuckError,
)
from jaxcross.harness.explain.search.symptoms import Symptom
from jaxcross.reports.results import CellResult, Finding, Status
from jaxcross.reports.words import count, some

MAX_FINDINGS = 3
_MAX_OTHER_LINES = 6
# Error builds up if the operations before the last already have this share of it.
_GRADUAL = 0.25


class CauseSearch:
    """Finds the operations at fault in one cell.

    Args:
        cell: The failing cell, or a passing one with the message and fault of one of its caveats.
        suspects: The primitives that other cells' failures were traced to. They are only tried
            first, so nothing is blamed here that has not failed here. This search adds its own.
    """

    def __init__(
        self,
        cell: CellResult,
        runner: PieceRunner,
        writer: FindingWriter,
        suspects: dict[Symptom, set[str]],
    ) -> None:
        self._cell, self._runner, self._writer, self._suspects = cell, runner, writer, suspects

    async def findings(self) -> list[Finding]:
        """Searches until there is no more to find, or no more time."""
        try:
            await self._runner.start()
            await self._search()
        except BudgetSpentError:
            await self._writer.add_unfinished(
                f"The search reached its --explain_budget of {self._runner.budget:g} s "
                f"after {count(self._runner.count, 'probe')}."
            )
        except SearchStuckError as error:
            await self._writer.add_unfinished(f"The search could not go on. {error}")
        return [draft.finding() for draft in self._writer.drafts]

    async def _search(self) -> None:
        """Searches in the first view in which the whole replayed program fails as the cell did.

        A caveat has no status of its own, so for one any failure of the replay will do.
        """
        runner, symptom = self._runner, Symptom.of(self._cell)
        programs: list[SearchScope] = []
        for view in View:
            if (whole := await self._record(view, programs)) is None:
                continue
            programs.append(whole)
            symptom = symptom or Symptom.of((await runner.attempt(whole, whole.everything)).result)
            if not (symptom and await runner.fails(whole, whole.everything, symptom)):
                continue
            control = await runner.attempt(whole, whole.everything, bool(whole.everything))
            if symptom.shows_in(control.result):
                return await self._writer.add_refused_inputs(control)
            return await self._search_in(whole, symptom)
        return await self._search_converters_trace(programs, symptom)

    async def _record(self, view: View, earlier: Sequence[SearchScope]) -> SearchScope | None:
        """The whole program in a view, unless that view adds nothing to the earlier ones."""
        runner, cell, column = self._runner, self._cell, self._runner.column
        if view is View.API_CALLS and not (column.entry.is_plugin or column.entry.patches_jax):
            return None
        task = deferred.record_row(
            JaxprScope(runner.cell.row, view),
            runner.new_file(),
            cell.fault.call if cell.fault else "",
            lossy=column.entry.lossy,
            runs=cell.status is not Status.CONVERT_ERROR,
        )
        try:
            recording = await runner.in_jax(task)
        except SearchStuckError:
            if not earlier:
                raise
            return None
        is_new = all(recording.digest != whole.recording.digest for whole in earlier)
        return SearchScope(recording) if is_new else None

    async def _search_converters_trace(
        self, programs: Sequence[SearchScope], symptom: Symptom | None
    ) -> None:
        """Looks for a failure that no replay of the whole program shows."""
        runner, writer = self._runner, self._writer
        draft = writer.add(["Replayed from its jaxpr, the model does not fail in this way."])
        cell = self._cell if symptom else replace(self._cell, status=Status.MISMATCH)
        symptom = symptom or Symptom.of(cell)
        assert symptom
        await search_patched(runner, programs, cell, symptom, draft)
        # The whole replay may have stopped at something else, and the line alone still show it.
        lines = {culprit.source for culprit in draft.culprits}
        for whole in programs:
            there = [i for i in whole.everything if whole.culprits([i])[0].source in lines]
            if not (there and await runner.fails(whole, there, symptom)):
                continue
            part = await self._narrow(whole, there, symptom)
            if part.minimal and not await runner.inputs_fail(whole, part.operations, symptom):
                writer.drafts.clear()
                await self._blame(whole, part, symptom)
                writer.remark("The whole model, replayed, does not fail in this way.")
                return

    async def _search_in(self, scope: SearchScope, symptom: Symptom) -> None:
        """Finds a cause in a scope that fails, sets it aside, and looks at what is left."""
        left = list(scope.everything)
        while aside := await self._blame(scope, await self._narrow(scope, left, symptom), symptom):
            self._runner.smallest = None
            if not (left := [index for index in left if index not in aside]):
                return
            if len(self._writer.drafts) >= MAX_FINDINGS:
                self._writer.remark("There may be further causes.")
                return
            rest = await self._runner.attempt(scope, left)
            if (further := Symptom.of(rest.result)) is None:
                return
            self._runner.smallest, symptom = rest, further
        self._runner.smallest = None

    async def _narrow(
        self, scope: SearchScope, failing: Sequence[int], symptom: Symptom
    ) -> FailingPart:
        """Cuts failing operations down, and starts with the primitives that are suspected."""
        operations = scope.recording.operations

        async def fails(chosen: Sequence[int]) -> bool:
            return await self._runner.fails(scope, chosen, symptom)

        async def is_gradual(*both: Sequence[int]) -> bool:
            before, after = [(await self._runner.attempt(scope, c)).result.accuracy for c in both]
            return bool(before and after) and error_ratio(before) > _GRADUAL * error_ratio(after)

        present = {name for index in failing for name in operations[index].primitives}
        known = (names for other, names in self._suspects.items() if symptom.is_like(other))
        likely = present & set[str]().union(*known) or set(filter(symptom.mentions, present))
        suspects = [index for index in failing if operations[index].primitives & likely]
        for chosen in (suspects[:1], suspects) if suspects else ():
            if await fails(chosen):
                failing = chosen
                break
        costly = symptom.status in (Status.CRASH, Status.TIMEOUT)
        return await narrow(failing, fails, lambda i: operations[i].needs, is_gradual, costly)

    async def _blame(self, scope: SearchScope, part: FailingPart, symptom: Symptom) -> set[int]:
        """Writes a part down as a finding. Returns what to set aside, or nothing to stop."""
        runner, writer = self._runner, self._writer
        chosen, operations = part.operations, scope.recording.operations
        if len(chosen) == 1 and await self._search_bodies(scope, chosen[0], symptom):
            return set(chosen)
        is_first = not writer.drafts  # Later, the next two cases are more likely due to the cuts.
        if await runner.inputs_fail(scope, chosen, symptom):
            if is_first:
                size = len(operations)
                end = await fewest(lambda n: runner.fails(scope, range(n), symptom), 0, size)
                await writer.add_failing_prefix(await runner.attempt(scope, range(end)))
            return set()
        if not part.minimal:
            if is_first:
                await writer.add_spread_failure(await runner.attempt(scope, chosen))
            return set()

        last = operations[chosen[-1]].culprit
        await writer.add_culprits(await runner.attempt(scope, chosen))
        alike = [i for i in scope.everything if operations[i].culprit.primitive == last.primitive]
        if len(chosen) > 1 or operations[chosen[0]].bodies:
            return {i for i in alike if operations[i].culprit.source == last.source}
        self._suspects.setdefault(symptom, set()).add(last.primitive)
        if lines := await self._other_lines(scope, alike, last.source, symptom):
            writer.remark(f"The same goes for {last.primitive} at {some(lines)}.")
        return set(alike)

    async def _search_bodies(self, scope: SearchScope, index: int, symptom: Symptom) -> bool:
        """Searches the body of a failing operation, and says whether the fault lies there."""
        outer, operation, runner = scope.recording, scope.recording.operations[index], self._runner
        alone = runner.smallest
        for number in range(operation.bodies):
            inner = replace(outer.scope, path=(*outer.scope.path, (index, number)))
            try:
                found = await runner.in_jax(
                    deferred.record_body(inner, outer.file, runner.new_file())
                )
            except SearchStuckError:  # JAX cannot step through it, so it is blamed whole.
                continue
            if not found.operations or (symptom.status is Status.MISMATCH and not found.reached):
                continue
            for inside in ((), (*scope.inside, operation.culprit)):
                body = SearchScope(found, (*scope.around, operation.culprit), inside)
                if not await runner.fails(body, body.everything, symptom):
                    continue
                if not await runner.inputs_fail(body, body.everything, symptom):
                    await self._search_in(body, symptom)
                    return True
                runner.smallest = alone
        return False

    async def _other_lines(
        self, scope: SearchScope, alike: Sequence[int], own_line: str, symptom: Symptom
    ) -> list[str]:
        """The other source lines at which the same primitive fails in the same way."""
        by_line: dict[str, list[int]] = {}
        for index, culprit in zip(alike, scope.culprits(alike), strict=True):
            if culprit.source != own_line:
                by_line.setdefault(culprit.source, []).append(index)

        async def fails(chosen: Sequence[int]) -> bool:
            return symptom.shows_in((await self._runner.attempt(scope, chosen)).result)

        if not by_line or not await fails([index for group in by_line.values() for index in group]):
            return []
        lines = [line for line in list(by_line)[:_MAX_OTHER_LINES] if await fails(by_line[line])]
        return [*lines, "maybe more"] if lines and len(by_line) > _MAX_OTHER_LINES else lines
