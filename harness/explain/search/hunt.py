"""The search for the causes of one failing cell."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxcross.harness.explain.records import Cut, Recording, Scope
from jaxcross.harness.explain.search import draft as words
from jaxcross.harness.explain.search.draft import Draft
from jaxcross.harness.explain.search.layers import layer_errors
from jaxcross.harness.explain.search.narrowing import Part, fewest, narrow
from jaxcross.harness.explain.search.patched import search_patched
from jaxcross.harness.explain.search.prober import OutOfTimeError, Prober, StuckError
from jaxcross.harness.explain.search.reproducing import Failing, reproduce
from jaxcross.harness.explain.search.symptoms import Symptom, error_ratio
from jaxcross.reports.files import slug
from jaxcross.reports.results import CellResult, Culprit, Finding, Status
from jaxcross.reports.words import count, some

MAX_FINDINGS = 3
_MAX_OTHER_LINES = 6
# Error builds up if the operations before the last already have this share of it.
_GRADUAL = 0.25
_REPORT_SECONDS = 5.0


@dataclass(frozen=True)
class _Place:
    """Where the search stands.

    Attributes:
        around: The loops, branches and calls that it has gone into, the outermost first.
        inside: Those of them that a piece must be wrapped in to fail.
    """

    recording: Recording
    around: tuple[Culprit, ...] = ()
    inside: tuple[Culprit, ...] = ()

    @property
    def everything(self) -> range:
        return range(len(self.recording.operations))

    def cut(self, operations: Sequence[int]) -> Cut:
        here, inside = self.recording, tuple(culprit.primitive for culprit in self.inside)
        return Cut(here.scope, here.file, here.digest, tuple(sorted(operations)), inside)

    def culprits(self, operations: Sequence[int]) -> list[Culprit]:
        return [self.recording.operations[index].culprit for index in operations]


class Hunt:
    """Explains a cell.

    Args:
        files: The folder that reproducers go under, laid out as beside results.json.
        suspects: The primitives that other cells' failures were traced to. They are only tried
            first, so nothing is blamed here that has not failed here. This search adds its own.
        say: Tells the user how far it has come.
    """

    def __init__(
        self,
        cell: CellResult,
        prober: Prober,
        files: Path,
        suspects: dict[Symptom, list[str]],
        say: Callable[[str], None],
    ) -> None:
        self._cell, self._prober, self._files, self._suspects = cell, prober, files, suspects
        self._say, self._said = say, time.monotonic()
        self._drafts: list[Draft] = []
        self._smallest: Failing | None = None

    async def findings(self, symptom: Symptom) -> tuple[Finding, ...]:
        """Searches until there is no more to find, or no more time."""
        try:
            await self._prober.start()
            await self._search(symptom)
        except OutOfTimeError:
            await self._stopped(
                f"The search reached its --explain_budget of {self._prober.budget:g} s "
                f"after {count(self._prober.count, 'probe')}."
            )
        except StuckError as error:
            await self._stopped(f"The search could not go on. {error}")
        return tuple(draft.finding() for draft in self._drafts)

    async def _search(self, symptom: Symptom) -> None:
        prober, cell, tops = self._prober, self._cell, list[Recording]()
        facts = (cell.message, prober.column.entry.lossy, cell.status is not Status.CONVERT_ERROR)
        for inlined in (True, False):
            scope = Scope(prober.cell.row, inlined)
            top = await prober.in_jax("tasks.survey:survey", scope, prober.new_file(), *facts)
            if tops and top.digest == tops[0].digest:
                break
            tops.append(top)
            place = _Place(top)
            if await self._fails(place, place.everything, symptom):
                if await self._needs_no_operation(place, place.everything, symptom):
                    await self._blame_signature(place, symptom)
                else:
                    await self._search_in(place, symptom)
                return
        self._drafts.append(
            Draft(["Replayed from its jaxpr, the model does not fail in this way."])
        )
        await search_patched(prober, tops, cell, symptom, self._drafts[0])

    async def _search_in(self, place: _Place, first: Symptom) -> None:
        """Finds a cause in a scope that fails, sets it aside, and looks at what is left."""
        left, symptom = list(place.everything), first
        while aside := await self._blame(place, await self._narrow(place, left, symptom), symptom):
            self._smallest = None
            if not (left := [index for index in left if index not in aside]):
                return
            if len(self._drafts) >= MAX_FINDINGS:
                if (last := "There may be further causes.") not in self._drafts[-1].sentences:
                    self._drafts[-1].sentences.append(last)
                return
            if (found := Symptom.of((await self._prober.probe(place.cut(left))).result)) is None:
                return
            symptom = found
            await self._fails(place, left, symptom)

    async def _narrow(self, place: _Place, failing: Sequence[int], symptom: Symptom) -> Part:
        operations = place.recording.operations

        async def fails(chosen: Sequence[int]) -> bool:
            return await self._fails(place, chosen, symptom)

        async def is_gradual(*both: Sequence[int]) -> bool:
            before, after = [(await self._prober.probe(place.cut(c))).result for c in both]
            measured = before.accuracy is not None and after.accuracy is not None
            return measured and error_ratio(before.accuracy) > _GRADUAL * error_ratio(
                after.accuracy
            )

        known = {
            p for other, found in self._suspects.items() if symptom.is_like(other) for p in found
        }
        present = {name for index in failing for name in operations[index].primitives}
        named = set(filter(symptom.mentions, present))
        suspects = [i for i in failing if operations[i].primitives & (known & present or named)]
        for chosen in (suspects[:1], suspects) if suspects else ():
            if await fails(chosen):
                failing = chosen
                break
        return await narrow(failing, fails, lambda index: operations[index].needs, is_gradual)

    async def _blame(self, place: _Place, part: Part, symptom: Symptom) -> set[int]:
        """Writes a part down as a finding. Returns what to set aside, or nothing to stop."""
        chosen, operations = part.operations, place.recording.operations
        if len(chosen) == 1 and await self._go_inside(place, chosen[0], symptom):
            return set(chosen)
        misleading = await self._needs_no_operation(place, chosen, symptom)
        if misleading or not part.minimal:
            if not self._drafts:  # Later on, these are more likely the doing of the cuts.
                spread = self._blame_start if misleading else self._blame_many
                await spread(place, chosen, symptom)
            return set()

        culprits, failing = place.culprits(chosen), await self._failing(place, chosen, symptom)
        last = culprits[-1]
        subject = f"{words.place(last)}, on its own,"
        if len(chosen) > 1:
            subject = f"The combination of {' and '.join(c.primitive for c in culprits)}"
        draft = self._open([f"{subject} {self._failure(failing)}."], [*culprits, *place.inside])
        if len(chosen) > 1:
            draft.sentences.append("No smaller part of it does.")
        else:
            self._suspects.setdefault(symptom, []).append(last.primitive)
        await self._circumstances(place, failing, draft)
        await self._reproduce(failing, draft)
        twins = [i for i in place.everything if operations[i].culprit.primitive == last.primitive]
        if len(chosen) > 1 or operations[chosen[0]].bodies:
            return {i for i in twins if operations[i].culprit.source == last.source}
        if lines := await self._other_lines(place, twins, last.source, symptom):
            draft.sentences.append(f"The same goes for {last.primitive} at {some(lines)}.")
        return set(twins)

    async def _go_inside(self, place: _Place, index: int, symptom: Symptom) -> bool:
        """Searches the body of a failing operation, if the fault lies there."""
        outer, operation = place.recording, place.recording.operations[index]
        around = (*place.around, operation.culprit)
        for body in range(operation.bodies):
            scope = replace(outer.scope, path=(*outer.scope.path, (index, body)))
            arguments = (scope, outer.file, self._prober.new_file())
            inner: Recording = await self._prober.in_jax("tasks.survey:survey_body", *arguments)
            if not inner.operations or (symptom.status is Status.MISMATCH and not inner.reached):
                continue
            for inside in ((), (*place.inside, operation.culprit)):
                there = _Place(inner, around, inside)
                if not await self._fails(there, there.everything, symptom):
                    continue
                if not await self._needs_no_operation(there, there.everything, symptom):
                    await self._search_in(there, symptom)
                    return True
        return False

    async def _circumstances(self, place: _Place, failing: Failing, draft: Draft) -> None:
        if place.around:
            where = f"the body of {words.place(place.around[-1])}"
            draft.sentences.append(
                f"It does so only in {where}." if place.inside else f"It is in {where}."
            )
        result = failing.probed.result
        if result.status is Status.MISMATCH or not failing.symptom.shows_in(self._cell):
            draft.sentences.append(words.quoted(result))
        if failing.probed.symbolic:
            static = await self._prober.probe(replace(failing.cut, static=True))
            if static.result.status.is_ok and not failing.sample:
                draft.sentences.append("It passes when its dimensions are not symbolic.")

    async def _other_lines(
        self, place: _Place, twins: Sequence[int], own: str, symptom: Symptom
    ) -> list[str]:
        """The other source lines at which the same primitive fails in the same way."""
        by_line: dict[str, list[int]] = {}
        for index, culprit in zip(twins, place.culprits(twins), strict=True):
            if culprit.source != own:
                by_line.setdefault(culprit.source, []).append(index)

        async def fails(chosen: Sequence[int]) -> bool:
            return symptom.shows_in((await self._prober.probe(place.cut(chosen))).result)

        if not by_line or not await fails([index for group in by_line.values() for index in group]):
            return []
        lines = [line for line in list(by_line)[:_MAX_OTHER_LINES] if await fails(by_line[line])]
        return lines + ["maybe more"] * bool(lines and len(by_line) > _MAX_OTHER_LINES)

    async def _blame_signature(self, place: _Place, symptom: Symptom) -> None:
        cut = replace(place.cut(place.everything), hollow=True)
        failing = Failing(place.recording, cut, await self._prober.probe(cut), symptom)
        inputs = f" ({failing.probed.inputs})" if failing.probed.inputs else ""
        program = f"a program that only returns the model's inputs{inputs}"
        draft = self._open([f"No operation is at fault: even {program} {self._failure(failing)}."])
        await self._circumstances(place, failing, draft)
        await self._reproduce(failing, draft)

    async def _blame_start(self, place: _Place, _: Sequence[int], symptom: Symptom) -> None:
        """Where the values at a cut are themselves refused, the program is only cut short."""
        size = len(place.everything)
        end = await fewest(lambda n: self._fails(place, range(n), symptom), 0, size)
        failing, last = await self._failing(place, range(end), symptom), place.culprits([end - 1])
        sentences = [
            f"The model {self._failure(failing)} once it reaches {words.place(last[0])}.",
            "That could not be tried alone, as the converter fails on such operands as inputs.",
        ]
        await self._reproduce(failing, self._open(sentences, last))

    async def _blame_many(self, place: _Place, chosen: Sequence[int], symptom: Symptom) -> None:
        failing, span = (
            await self._failing(place, chosen, symptom),
            words.span(place.culprits(chosen)),
        )
        builds_up = symptom.status is Status.MISMATCH
        opening = f"No one operation is at fault{': the error builds up' * builds_up}."
        draft = self._open(
            [opening, f"The smallest part found that {self._failure(failing)} has {span}."]
        )
        if builds_up:
            whole = place.cut(place.everything)
            draft.layer_errors = await layer_errors(self._prober, place.recording, whole)
        await self._reproduce(failing, draft)

    async def _stopped(self, why: str) -> None:
        """Gives the best so far."""
        if (failing := self._smallest) is None:
            self._drafts = self._drafts or [Draft([])]
            self._drafts[-1].sentences.append(why)
            return
        culprits = _Place(failing.recording).culprits(failing.cut.operations)
        best = "It had no operation to try."
        if culprits:
            best = f"The smallest part so far that {self._failure(failing)} has {words.span(culprits)}."
        await self._reproduce(
            failing, self._open([why, best], culprits if len(culprits) == 1 else ())
        )

    def _open(self, sentences: list[str], culprits: Sequence[Culprit] = ()) -> Draft:
        further = ["A further cause, with those before set aside."] if self._drafts else []
        self._drafts.append(Draft([*further, *sentences], culprits))
        self._smallest = None
        return self._drafts[-1]

    async def _reproduce(self, failing: Failing, draft: Draft) -> None:
        folder = f"repro/{slug(self._cell.example)}/{slug(self._cell.converter)}"
        folder += f"/cause-{len(self._drafts)}" if len(self._drafts) > 1 else ""
        await reproduce(self._prober, failing, draft, self._files, folder)

    def _failure(self, failing: Failing) -> str:
        return words.failure(failing.probed.result, self._prober.cell.timeout)

    async def _failing(self, place: _Place, chosen: Sequence[int], symptom: Symptom) -> Failing:
        cut = place.cut(chosen)
        return Failing(place.recording, cut, await self._prober.probe(cut), symptom)

    async def _fails(self, place: _Place, chosen: Sequence[int], symptom: Symptom) -> bool:
        tried = await self._failing(place, chosen, symptom)
        if fails := symptom.shows_in(tried.probed.result):
            self._smallest = tried
        if self._smallest and time.monotonic() - self._said > _REPORT_SECONDS:
            self._said, left = time.monotonic(), len(self._smallest.cut.operations)
            self._say(f"{count(left, 'operation')} left after {count(self._prober.count, 'probe')}")
        return fails

    async def _needs_no_operation(
        self, place: _Place, chosen: Sequence[int], symptom: Symptom
    ) -> bool:
        """The control: whether a program with the same inputs and no operations fails alike."""
        control = await self._prober.probe(replace(place.cut(chosen), hollow=True))
        return symptom.shows_in(control.result)
