"""What the profilers share: the call that they repeat, and how its times are added up."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from jaxcross.converters.loaders.dtypes import Dtypes, carried
from jaxcross.converters.loaders.layout import SIGNATURE, Layout
from jaxcross.converters.loaders.session import Session
from jaxcross.converters.placement import FileOp

_MOST_CALLS, _SECONDS = 4, 0.3


@dataclass(frozen=True)
class ProfiledCall:
    """A call of an artifact's entry point, with the inputs and the state as the model has them."""

    folder: Path
    layout: Layout
    entry: str
    inputs: Sequence[Any]
    state: Sequence[Any]

    @staticmethod
    def of(folder: Path, entry: str, inputs: Sequence[Any], state: Sequence[Any]) -> ProfiledCall:
        """Reads the artifact's layout. A plain model's entry is ""."""
        return ProfiledCall(folder, Layout.read(folder), entry or SIGNATURE, inputs, state)

    def make(self, session: Session) -> None:
        """Makes the call in a loader's session."""
        session.set_state(self.state)
        session.call(self.entry, list(self.inputs))

    @property
    def tensors(self) -> list[Any]:
        """All the entry point's inputs, as its file takes them."""
        entry = self.layout.entries[self.entry]
        leaves = [carried(self.state[i], self.layout.state[i].dtype) for i in entry.reads]
        return [np.array(x, order="C") for x in Dtypes(**entry.dtypes).carry(self.inputs) + leaves]

    @property
    def in_place(self) -> dict[str, int]:
        """The outputs that the loader binds to an input's buffer, each with that input's place."""
        entry = self.layout.entries[self.entry]
        read, written = entry.read_tensors, entry.written_tensors
        return {written[leaf]: entry.inputs.index(read[leaf]) for leaf in entry.in_place}


# Repeats a call on one thread. Gives each op of the file, with its microseconds each time it ran.
Profiler: TypeAlias = Callable[[ProfiledCall], Iterable[tuple[FileOp, Sequence[int]]]]


def repetitions() -> Iterator[int]:
    """Counts the calls that a profiler makes: a few, or only one if that takes long."""
    end = time.process_time() + _SECONDS
    return (turn for turn in range(_MOST_CALLS) if not turn or time.process_time() < end)


def shares(profiler: Profiler, call: ProfiledCall) -> dict[FileOp, float]:
    """Returns each op's share of a call's time, the largest first.

    Only the faster half of an op's times counts: the others hold the warm-up and other processes.
    """
    totals = defaultdict[FileOp, float](float)
    for op, times in profiler(call):
        totals[op] += len(times) * float(np.sort(times)[: (len(times) + 1) // 2].mean())
    whole = sum(totals.values())
    return {op: totals[op] / whole for op in sorted(totals, key=lambda op: -totals[op]) if whole}
