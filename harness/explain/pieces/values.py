"""The values that a graph computes on real inputs, which its pieces are then fed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcross.harness.explain.pieces.graph import JaxprGraph, Origin
from jaxcross.harness.explain.pieces.replay import Replay, to_plain
from jaxcross.harness.verdicts.tolerance import Array

# Samples are added until they hold this much. The first is kept whatever its size.
MAX_BYTES = 1 << 29


@dataclass(frozen=True)
class Sample:
    """The values that depend on the inputs, in one run of a graph.

    Attributes:
        sizes: The value of each symbol.
        drawn: Whether the trial's inputs are random ones, which are judged more leniently.
    """

    label: str
    sizes: Mapping[str, int]
    arrays: Mapping[int, Array]
    drawn: bool = False


@dataclass(frozen=True)
class Values:
    """A graph's values, by number, with random keys as their data.

    Attributes:
        fixed: The values that are the same in every sample.
        calibration: The samples that a quantiser may see.
    """

    fixed: Mapping[int, Array]
    samples: Sequence[Sample]
    calibration: Sequence[Sample] = ()

    def get(self, sample: Sample, number: int) -> Array:
        """Looks up a value in a sample."""
        return sample.arrays[number] if number in sample.arrays else self.fixed[number]


@dataclass(frozen=True)
class GraphArguments:
    """The arguments of one run of a graph."""

    label: str
    sizes: Mapping[str, int]
    arguments: Sequence[Any]
    drawn: bool = False


def record(
    graph: JaxprGraph, entries: Iterable[GraphArguments], calibration: Iterable[GraphArguments]
) -> Values:
    """Runs a graph one operation at a time, so that each result follows from its operands alone."""
    fixed: dict[int, Array] = {}

    def samples(wanted: Iterable[GraphArguments]) -> list[Sample]:
        taken, size = [], 0
        for entry in wanted:
            known = zip(graph.inputs, entry.arguments, strict=True)
            varying: dict[int, Array] = {}
            for number, value in Replay(graph, known, entry.sizes).run(graph.nodes).values.items():
                if hasattr(graph.avals[number], "dtype"):
                    kept = varying if graph.origins[number] is Origin.INPUT else fixed
                    kept[number] = np.asarray(to_plain(value))
            taken.append(Sample(entry.label, entry.sizes, varying, entry.drawn))
            size += sum(array.nbytes for array in varying.values())
            if size > MAX_BYTES:
                break
        return taken

    return Values(fixed, samples(entries), samples(calibration))
