"""The search for the causes of one failing cell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jaxcross.harness.explain import deferred
from jaxcross.harness.explain.records import Recording, Scope, View
from jaxcross.harness.explain.search.findings import Findings
from jaxcross.harness.explain.search.narrowing import Part, fewest, narrow
from jaxcross.harness.explain.search.patched import search_patched
from jaxcross.harness.explain.search.prober import OutOfTimeError, StuckError
from jaxcross.harness.explain.search.symptoms import Symptom, error_ratio
from jaxcross.harness.explain.search.trail import Place, Trail
from jaxcross.reports.results import CellResult, Finding, Status
from jaxcross.reports.words import count, some

MAX_FINDINGS = 3
_MAX_OTHER_LINES = 6
# Error builds up if the operations before the last already have this share of it.
_GRADUAL = 0.25


class Hunt:
    """Explains a cell.

    Args:
        files: The folder that reproducers go under.
        suspects: The primitives that other cells' failures were traced to. They are only tried
            first, so nothing is blamed here that has not failed here. This search adds its own.
        caveat: The kind of the caveat that is explained, if the cell is a pass.
    """

    def __init__(
        self,
        cell: CellResult,
        trail: Trail,
        files: Path,
        suspects: dict[Symptom, set[str]],
        caveat: str = "",
    ) -> None:
        self._cell, self._trail, self._prober, self._suspects = cell, trail, trail.prober, suspects
        self._found = Findings(cell, trail, files, caveat)

    async def findings(self) -> tuple[Finding, ...]:
        """Searches until there is no more to find, or no more time."""
        try:
            await self._prober.start()
            await self._search(Symptom.of(self._cell))
        except OutOfTimeError:
            await self._found.unfinished(
                f"The search reached its --explain_budget of {self._prober.budget:g} s "
                f"after {count(self._prober.count, 'probe')}."
            )
        except StuckError as error:
            await self._found.unfinished(f"The search could not go on. {error}")
        return tuple(draft.finding() for draft in self._found.drafts)

    async def _search(self, symptom: Symptom | None) -> None:
        """Checks first that the whole replay fails as the cell did, in one view or another.

        A caveat has no status of its own, so there any failure of the replay is the one.
        """
        tops: list[Place] = []
        for view in View:
            if (top := await self._top(view, tops)) is None:
                continue
            tops.append(top)
            symptom = symptom or Symptom.of((await self._trail.attempt(top, top.everything)).result)
            if not (symptom and await self._trail.fails(top, top.everything, symptom)):
                continue
            control = await self._trail.attempt(top, top.everything, hollow=bool(top.everything))
            if symptom.shows_in(control.result):
                return await self._found.signature(control)
            return await self._search_in(top, symptom)

        draft = self._found.open(["Replayed from its jaxpr, the model does not fail in this way."])
        cell = self._cell if symptom else replace(self._cell, status=Status.MISMATCH)
        symptom = symptom or Symptom.of(cell)
        assert symptom
        await search_patched(self._prober, tops, cell, symptom, draft)
        # The whole replay may have stopped at something else, and the line alone still show it.
        lines = {culprit.source for culprit in draft.culprits}
        for top in tops:
            there = [i for i in top.everything if top.culprits([i])[0].source in lines]
            if not (there and await self._trail.fails(top, there, symptom)):
                continue
            part = await self._narrow(top, there, symptom)
            if part.minimal and not await self._trail.inputs_suffice(top, part.operations, symptom):
                self._found.drafts.clear()
                await self._blame(top, part, symptom)
                return self._found.remark("The whole model, replayed, does not fail in this way.")
        return None

    async def _top(self, view: View, earlier: Sequence[Place]) -> Place | None:
        """The whole program in a view, if that is of any use after the earlier ones."""
        prober, cell, column = self._prober, self._cell, self._prober.column.entry
        if view is View.API_CALLS and not (column.is_plugin or column.patches_jax):
            return None
        facts = (cell.message, column.lossy, cell.status is not Status.CONVERT_ERROR)
        scope, file = Scope(prober.cell.row, view), prober.new_file()
        try:
            recording: Recording = await prober.in_jax(deferred.survey(scope, file, *facts))
        except StuckError:
            if not earlier:
                raise
            return None
        is_new = all(recording.digest != top.recording.digest for top in earlier)
        return Place(recording) if is_new else None

    async def _search_in(self, place: Place, symptom: Symptom) -> None:
        """Finds a cause in a scope that fails, sets it aside, and looks at what is left."""
        left = list(place.everything)
        while aside := await self._blame(place, await self._narrow(place, left, symptom), symptom):
            self._trail.smallest = None
            if not (left := [index for index in left if index not in aside]):
                return
            if len(self._found.drafts) >= MAX_FINDINGS:
                self._found.remark("There may be further causes.")
                return
            rest = await self._trail.attempt(place, left)
            if (further := Symptom.of(rest.result)) is None:
                return
            self._trail.smallest, symptom = rest, further
        self._trail.smallest = None

    async def _narrow(self, place: Place, failing: Sequence[int], symptom: Symptom) -> Part:
        operations = place.recording.operations

        async def fails(chosen: Sequence[int]) -> bool:
            return await self._trail.fails(place, chosen, symptom)

        async def is_gradual(*both: Sequence[int]) -> bool:
            before, after = [(await self._trail.attempt(place, c)).result.accuracy for c in both]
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

    async def _blame(self, place: Place, part: Part, symptom: Symptom) -> set[int]:
        """Writes a part down as a finding. Returns what to set aside, or nothing to stop."""
        trail, chosen, operations = self._trail, part.operations, place.recording.operations
        if len(chosen) == 1 and await self._go_inside(place, chosen[0], symptom):
            return set(chosen)
        first = not self._found.drafts  # Later, these two are more likely the doing of the cuts.
        if await trail.inputs_suffice(place, chosen, symptom):
            if first:
                size = len(operations)
                end = await fewest(lambda n: trail.fails(place, range(n), symptom), 0, size)
                await self._found.start(await trail.attempt(place, range(end)))
            return set()
        if not part.minimal:
            if first:
                await self._found.many(await trail.attempt(place, chosen))
            return set()

        last = operations[chosen[-1]].culprit
        await self._found.few(await trail.attempt(place, chosen))
        twins = [i for i in place.everything if operations[i].culprit.primitive == last.primitive]
        if len(chosen) > 1 or operations[chosen[0]].bodies:
            return {i for i in twins if operations[i].culprit.source == last.source}
        self._suspects.setdefault(symptom, set()).add(last.primitive)
        if lines := await self._other_lines(place, twins, last.source, symptom):
            self._found.remark(f"The same goes for {last.primitive} at {some(lines)}.")
        return set(twins)

    async def _go_inside(self, place: Place, index: int, symptom: Symptom) -> bool:
        """Searches the body of a failing operation, if the fault lies there."""
        outer, operation, trail = place.recording, place.recording.operations[index], self._trail
        alone = trail.smallest
        for body in range(operation.bodies):
            scope = replace(outer.scope, path=(*outer.scope.path, (index, body)))
            arguments = (scope, outer.file, self._prober.new_file())
            try:
                inner: Recording = await self._prober.in_jax(deferred.survey_body(*arguments))
            except StuckError:  # JAX cannot step through it, so the operation is blamed whole.
                continue
            if not inner.operations or (symptom.status is Status.MISMATCH and not inner.reached):
                continue
            for inside in ((), (*place.inside, operation.culprit)):
                there = Place(inner, (*place.around, operation.culprit), inside)
                if not await trail.fails(there, there.everything, symptom):
                    continue
                if not await trail.inputs_suffice(there, there.everything, symptom):
                    await self._search_in(there, symptom)
                    return True
                trail.smallest = alone
        return False

    async def _other_lines(
        self, place: Place, twins: Sequence[int], own: str, symptom: Symptom
    ) -> list[str]:
        """The other source lines at which the same primitive fails in the same way."""
        by_line: dict[str, list[int]] = {}
        for index, culprit in zip(twins, place.culprits(twins), strict=True):
            if culprit.source != own:
                by_line.setdefault(culprit.source, []).append(index)

        async def fails(chosen: Sequence[int]) -> bool:
            return symptom.shows_in((await self._trail.attempt(place, chosen)).result)

        if not by_line or not await fails([index for group in by_line.values() for index in group]):
            return []
        lines = [line for line in list(by_line)[:_MAX_OTHER_LINES] if await fails(by_line[line])]
        return lines + ["maybe more"] * bool(lines and len(by_line) > _MAX_OTHER_LINES)
