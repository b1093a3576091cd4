"""Writing down what a search finds: the words, the plot and the reproducer of each cause."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jaxcross.harness.explain.search import draft as words
from jaxcross.harness.explain.search.draft import Draft
from jaxcross.harness.explain.search.layers import layer_errors
from jaxcross.harness.explain.search.reproducing import reproduce
from jaxcross.harness.explain.search.symptoms import Symptom
from jaxcross.harness.explain.search.trail import Trail, Tried
from jaxcross.reports.files import slug
from jaxcross.reports.results import CellResult, Culprit, Status


class Findings:
    """One cell's findings.

    Args:
        files: The folder that reproducers go under, laid out as beside results.json.
        caveat: The kind of the caveat that they explain, if any.
    """

    def __init__(self, cell: CellResult, trail: Trail, files: Path, caveat: str = "") -> None:
        self._suffix = f"-{slug(caveat)}" if caveat else ""
        self.drafts: list[Draft] = []
        self._cell, self._trail, self._prober, self._files = cell, trail, trail.prober, files

    def open(self, sentences: Sequence[str], culprits: Sequence[Culprit] = ()) -> Draft:
        """Starts the next finding."""
        further = ["A further cause, with those before set aside."] if self.drafts else []
        self.drafts.append(Draft([*further, *sentences], culprits))
        self._trail.smallest = None
        return self.drafts[-1]

    def remark(self, sentence: str) -> None:
        """Adds to the last finding."""
        draft = self.drafts[-1] if self.drafts else self.open([])
        draft.sentences += [sentence] * (sentence not in draft.sentences)

    async def few(self, tried: Tried) -> None:
        """One operation is at fault, or a combination of a few."""
        culprits, failure = tried.culprits, self._failure(tried)
        sentence = f"{words.place(culprits[0])}, on its own, {failure}."
        if len(culprits) > 1:
            names = " and ".join(culprit.primitive for culprit in culprits)
            sentence = f"The combination of {names} {failure}, and no smaller part of it does."
        draft = self.open([sentence], [*culprits, *tried.place.inside])
        if tried.place.around:
            where = "It does so only in" if tried.place.inside else "It is in"
            self.remark(f"{where} the body of {words.place(tried.place.around[-1])}.")
        await self._circumstances(tried)
        await self._reproduce(tried, draft)

    async def signature(self, tried: Tried) -> None:
        """A program with no operations fails."""
        inputs = f" ({tried.probed.inputs})" if tried.probed.inputs else ""
        program = f"a program that only returns the model's inputs{inputs}"
        draft = self.open([f"No operation is at fault: even {program} {self._failure(tried)}."])
        await self._circumstances(tried)
        await self._reproduce(tried, draft)

    async def start(self, tried: Tried) -> None:
        """The program fails from an operation on, which cannot be tried alone."""
        last = tried.culprits[-1]
        sentences = [
            f"The model {self._failure(tried)} once it reaches {words.place(last)}.",
            "That could not be tried alone, as the converter fails on such operands as inputs.",
        ]
        await self._reproduce(tried, self.open(sentences, [last]))

    async def many(self, tried: Tried) -> None:
        """The failure takes many operations."""
        builds_up = tried.result.status is Status.MISMATCH
        opening = f"No one operation is at fault{': the error builds up' * builds_up}."
        draft = self.open([opening, self._smallest(tried, "found")])
        if builds_up:
            draft.layer_errors = await layer_errors(self._prober, tried.place)
        await self._reproduce(tried, draft)

    async def unfinished(self, why: str) -> None:
        """Gives the best so far."""
        if (tried := self._trail.smallest) is None or not tried.culprits:
            self.remark(why)
            return
        culprits = tried.culprits if len(tried.culprits) == 1 else []
        await self._reproduce(tried, self.open([why, self._smallest(tried, "so far")], culprits))

    async def _circumstances(self, tried: Tried) -> None:
        symptom = Symptom.of(tried.result)
        if tried.result.status is Status.MISMATCH or not (symptom and symptom.shows_in(self._cell)):
            self.remark(words.quoted(tried.result))
        if tried.probed.symbolic and not tried.sample:
            static = await self._prober.probe(replace(tried.cut, static=True))
            if static.result.status is Status.PASS:
                self.remark("It passes when its dimensions are not symbolic.")

    async def _reproduce(self, tried: Tried, draft: Draft) -> None:
        cell = f"{slug(self._cell.example)}/{slug(self._cell.converter)}{self._suffix}"
        folder = f"repro/{cell}" + f"-{len(self.drafts)}" * (len(self.drafts) > 1)
        await reproduce(self._prober, tried, draft, self._files, folder)

    def _failure(self, tried: Tried) -> str:
        return words.failure(tried.result, self._prober.cell.timeout)

    def _smallest(self, tried: Tried, when: str) -> str:
        span = words.span(tried.culprits)
        return f"The smallest part {when} that {self._failure(tried)} has {span}."
