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
from jaxcross.converters.placement import FileOp

_MOST_CALLS, _SECONDS = 4, 0.3


@dataclass(frozen=True)
class ProfiledCall:
    """A call of an artifact's entry point, with all the input tensors of its file."""

    folder: Path
    layout: Layout
    entry: str
    tensors: Sequence[Any]

    @staticmethod
    def of(folder: Path, entry: str, inputs: Sequence[Any], state: Sequence[Any]) -> ProfiledCall:
        """Takes the inputs and the state as the model has them. A plain model's entry is ""."""
        layout, entry = Layout.read(folder), entry or SIGNATURE
        own = Dtypes(**layout.entries[entry].dtypes).carry(inputs)
        leaves = [carried(state[i], layout.state[i].dtype) for i in layout.entries[entry].reads]
        return ProfiledCall(folder, layout, entry, [np.array(x, order="C") for x in own + leaves])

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
