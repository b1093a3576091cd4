"""Where a search stands, and the smallest failing piece that it has come across."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from jaxcross.harness.explain.records import Cut, Probed, Recording
from jaxcross.harness.explain.search.prober import Prober
from jaxcross.harness.explain.search.symptoms import Symptom
from jaxcross.reports.results import CellResult, Culprit
from jaxcross.reports.words import count

_REPORT_SECONDS = 5.0


@dataclass(frozen=True)
class Place:
    """A scope that is being searched.

    Attributes:
        around: The loops, branches and calls that the search has gone into, the outermost first.
        inside: Those of them that a piece must be wrapped in to fail.
    """

    recording: Recording
    around: tuple[Culprit, ...] = ()
    inside: tuple[Culprit, ...] = ()

    @property
    def everything(self) -> range:
        """The indices of all its operations."""
        return range(len(self.recording.operations))

    def cut(self, operations: Sequence[int]) -> Cut:
        """The piece that has these operations."""
        here, inside = self.recording, tuple(culprit.primitive for culprit in self.inside)
        return Cut(here.scope, here.file, here.digest, tuple(sorted(operations)), inside)

    def culprits(self, operations: Sequence[int]) -> list[Culprit]:
        """These operations in words."""
        return [self.recording.operations[index].culprit for index in operations]


@dataclass(frozen=True)
class Tried:
    """A piece, and what came of it."""

    place: Place
    cut: Cut
    probed: Probed

    @property
    def result(self) -> CellResult:
        """As if the piece were a cell."""
        return self.probed.result

    @property
    def culprits(self) -> list[Culprit]:
        """Its operations in words."""
        return self.place.culprits(self.cut.operations)

    @property
    def sample(self) -> int:
        """The index of the sample that its failure names, or else of the first."""
        line = self.result.message.partition("\n")[0]
        named = (any(label + end in line for end in ",:.") for label in self.place.recording.labels)
        return next((index for index, found in enumerate(named) if found), 0)


class Trail:
    """Tries pieces.

    Args:
        say: Tells the user how far the search has come.

    Attributes:
        smallest: The best so far towards the next finding.
    """

    def __init__(self, prober: Prober, say: Callable[[str], None]) -> None:
        self.prober = prober
        self.smallest: Tried | None = None
        self._say, self._said = say, time.monotonic()

    async def attempt(self, place: Place, chosen: Sequence[int], hollow: bool = False) -> Tried:
        """Tries these operations or, as a control, only their inputs."""
        cut = replace(place.cut(chosen), hollow=hollow)
        return Tried(place, cut, await self.prober.probe(cut))

    async def fails(self, place: Place, chosen: Sequence[int], symptom: Symptom) -> bool:
        """Whether these operations fail in this way. If so, they are the best so far."""
        tried = await self.attempt(place, chosen)
        if fails := symptom.shows_in(tried.result):
            self.smallest = tried
        if self.smallest and time.monotonic() - self._said > _REPORT_SECONDS:
            self._said, left = time.monotonic(), len(self.smallest.cut.operations)
            self._say(f"{count(left, 'operation')} left after {count(self.prober.count, 'probe')}")
        return fails

    async def inputs_suffice(self, place: Place, chosen: Sequence[int], symptom: Symptom) -> bool:
        """Whether a program with these operations' inputs, but not them, fails in this way."""
        return symptom.shows_in((await self.attempt(place, chosen, hollow=True)).result)
