"""Writing down what a search finds: the words, the plot and the reproducer of each cause."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jaxcross.harness.explain.search import wording
from jaxcross.harness.explain.search.reproducing import reproduce
from jaxcross.harness.explain.search.runner import PieceRunner, SearchScope, TriedPiece
from jaxcross.harness.explain.search.symptoms import Symptom
from jaxcross.harness.explain.search.wording import FindingDraft
from jaxcross.reports.results import CellResult, Culprit, Status

_MOST_LAYERS = 48
_FEWEST_MODULES = 4


class FindingWriter:
    """Collects one search's findings.

    Args:
        files: The folder that holds the run's files, laid out as beside results.json.
        folder: The first reproducer's folder under `files`. Later ones get a number after it.
    """

    def __init__(self, cell: CellResult, runner: PieceRunner, files: Path, folder: str) -> None:
        self.drafts: list[FindingDraft] = []
        self._cell, self._runner, self._files, self._folder = cell, runner, files, folder

    def add(self, sentences: Sequence[str], culprits: Sequence[Culprit] = ()) -> FindingDraft:
        """Starts the next finding."""
        further = ["A further cause, with those before set aside."] if self.drafts else []
        self.drafts.append(FindingDraft([*further, *sentences], culprits))
        self._runner.smallest = None
        return self.drafts[-1]

    def remark(self, sentence: str) -> None:
        """Adds a sentence to the last finding."""
        draft = self.drafts[-1] if self.drafts else self.add([])
        if sentence not in draft.sentences:
            draft.sentences.append(sentence)

    async def add_culprits(self, tried: TriedPiece) -> None:
        """Reports that one operation is at fault, or a combination of a few."""
        culprits, failure = tried.culprits, self._failure(tried)
        sentence = f"{wording.place(culprits[0])}, on its own, {failure}."
        if len(culprits) > 1:
            names = " and ".join(culprit.primitive for culprit in culprits)
            sentence = f"The combination of {names} {failure}, and no smaller part of it does."
        self.add([sentence], [*culprits, *tried.scope.inside])
        if tried.scope.around:
            where = "It does so only in" if tried.scope.inside else "It is in"
            self.remark(f"{where} the body of {wording.place(tried.scope.around[-1])}.")
        await self._add_circumstances(tried)
        await self._add_reproducer(tried)

    async def add_refused_inputs(self, tried: TriedPiece) -> None:
        """Reports that a program with the model's inputs and no operations fails."""
        inputs = f" ({tried.outcome.inputs})" if tried.outcome.inputs else ""
        program = f"a program that only returns the model's inputs{inputs}"
        self.add([f"No operation is at fault: even {program} {self._failure(tried)}."])
        await self._add_circumstances(tried)
        await self._add_reproducer(tried)

    async def add_failing_prefix(self, tried: TriedPiece) -> None:
        """Reports the operation from which the program fails, where it cannot be tried alone."""
        last = tried.culprits[-1]
        sentences = [
            f"The model {self._failure(tried)} once it reaches {wording.place(last)}.",
            "That could not be tried alone, as the converter fails on such operands as inputs.",
        ]
        self.add(sentences, [last])
        await self._add_reproducer(tried)

    async def add_spread_failure(self, tried: TriedPiece) -> None:
        """Reports a failure that takes many operations."""
        builds_up = tried.result.status is Status.MISMATCH
        opening = f"No one operation is at fault{': the error builds up' if builds_up else ''}."
        draft = self.add([opening, self._smallest(tried, "found")])
        if builds_up:
            draft.layer_errors = await self._layer_errors(tried.scope)
        await self._add_reproducer(tried)

    async def add_unfinished(self, why: str) -> None:
        """Reports why the search stopped, with the smallest failing piece so far."""
        if (tried := self._runner.smallest) is None or not tried.culprits:
            self.remark(why)
            return
        culprits = tried.culprits if len(tried.culprits) == 1 else []
        self.add([why, self._smallest(tried, "so far")], culprits)
        await self._add_reproducer(tried)

    async def _add_circumstances(self, tried: TriedPiece) -> None:
        symptom = Symptom.of(tried.result)
        if tried.result.status is Status.MISMATCH or not (symptom and symptom.shows_in(self._cell)):
            self.remark(wording.quoted(tried.result))
        if tried.outcome.symbolic and not tried.sample:
            static = await self._runner.try_cut(replace(tried.cut, static=True))
            if static.result.status is Status.PASS:
                self.remark("It passes when its dimensions are not symbolic.")

    async def _add_reproducer(self, tried: TriedPiece) -> None:
        number = len(self.drafts)
        folder = f"{self._folder}-{number}" if number > 1 else self._folder
        await reproduce(self._runner, tried, self.drafts[-1], self._files, folder)

    async def _layer_errors(self, scope: SearchScope) -> list[tuple[str, float]]:
        """Converts a scope with the result of each layer as an output, and measures them all.

        A layer is a module or, in a model that has few modules, an operation.
        """
        culprits, whole = scope.culprits(scope.everything), scope.cut(scope.everything)
        varying = [index for index in scope.everything if scope.recording.operations[index].varies]
        runs = itertools.groupby(varying, lambda index: culprits[index].module)
        names = {max(run): module for module, run in runs if module}
        if len(names) < _FEWEST_MODULES:
            names = {index: wording.place(culprits[index]) for index in varying}
        watched = sorted(list(names)[:: -math.ceil(len(names) / _MOST_LAYERS) or -1])
        tried = await self._runner.try_cut(replace(whole, watched=tuple(watched)))
        return [(names[index], error) for index, error in zip(watched, tried.errors, strict=False)]

    def _failure(self, tried: TriedPiece) -> str:
        return wording.failure(tried.result, self._runner.cell.timeout)

    def _smallest(self, tried: TriedPiece, when: str) -> str:
        span = wording.span(tried.culprits)
        return f"The smallest part {when} that {self._failure(tried)} has {span}."
