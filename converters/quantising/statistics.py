"""Calibration: statistics of a graph's values over batches, which are run one at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxcross.converters.ir.graph import (
    FLOAT32,
    Array,
    Block,
    Node,
    Subfunction,
    Value,
    live_nodes,
    readers,
)
from jaxcross.converters.ir.interpreter import interpret
from jaxcross.converters.ir.ops.quantised import Grid
from jaxcross.converters.quantising.layers import Layer
from jaxcross.converters.quantising.moments import MomentMeter, Moments

# A float's histogram bin is its sign, its exponent and five more bits. So no range need be
# known beforehand, and another CPU's rounding seldom moves a grid.
_DROPPED_BITS = 18
_BINS = 2 ** (32 - _DROPPED_BITS)
with np.errstate(invalid="ignore"):
    _STARTS = (np.arange(_BINS, dtype=np.uint32) << _DROPPED_BITS).view(FLOAT32).astype(np.float64)
    _MIDDLES = np.where(abs(_STARTS) < 1e-30, 0, _STARTS * (1 + 2**-7))
# No activation is this large unless it hides something from a softmax or a maximum.
MASKS_FROM = 1e8
_ROWS_A_BATCH, _MOST_ROWS = 64, 512
_ELEMENTS_A_WATCH = 2**15

# A calibration batch: the part of the graph that it is for, and that part's inputs.
Feed = tuple[Subfunction, Sequence[Array]]


def run_feeds(
    block: Block,
    feeds: Iterable[Feed],
    watch: Callable[[Value, Array], None],
    wanted: Collection[Value] | None = None,
) -> Iterator[Feed]:
    """Runs each batch and then yields it. With `wanted`, only those values are computed.

    `watch` sees a value within a loop for many steps at once, joined along its first axis.
    """
    in_loops = {y for n in block.nodes for body in n.blocks for y in _values(body)}
    steps: dict[Value, list[Array]] = {}

    def flush(value: Value) -> None:
        watch(value, np.concatenate([np.atleast_1d(x) for x in steps.pop(value)]))

    def gather(value: Value, array: Array) -> None:
        if value not in in_loops:
            watch(value, array)
        elif wanted is None or value in wanted:
            steps.setdefault(value, []).append(array)
            if len(steps[value]) * max(array.size, 1) >= _ELEMENTS_A_WATCH:
                flush(value)

    @functools.cache
    def function(part: Subfunction) -> Block:
        whole = part.of(block)
        inner = {y for n in whole.nodes for b in n.blocks for y in _values(b)}
        if wanted is None or not inner.isdisjoint(wanted):
            return whole
        own = [x for x in _values(whole) if x in wanted]
        # A result is held to the end, so only those values are results that no other needs.
        on_the_way = {x for node in live_nodes(own) for x in node.args}
        return replace(whole, results=[x for x in own if x not in on_the_way])

    for part, inputs in feeds:
        with np.errstate(all="ignore"):
            interpret(function(part), inputs, gather)
            for value in list(steps):
                flush(value)
        yield part, inputs


def _values(block: Block) -> list[Value]:
    inner = (x for node in block.walk() for each in node.blocks for x in each.params)
    return [*block.params, *inner, *(y for node in block.walk() for y in node.outs)]


@dataclass
class Histogram:
    """A histogram of the numbers that one value held."""

    counts: Array = field(default_factory=lambda: np.zeros(_BINS, np.int64))

    def add(self, x: Array) -> None:
        """Adds an array's elements to the counts."""
        self.counts += np.bincount(x.ravel("K").view(np.uint32) >> _DROPPED_BITS, minlength=_BINS)

    @property
    def is_ordinary(self) -> bool:
        """Whether any numbers were seen, with no mask, infinity or NaN among them."""
        seen = _STARTS[self.counts > 0]
        return bool(seen.size and (abs(seen) < MASKS_FROM).all())

    def noise_share(self, step: float) -> float:
        """The power of the error of rounding to multiples of `step`, over that of the numbers."""
        numbers, counts = _MIDDLES[self.counts > 0], self.counts[self.counts > 0]
        errors = np.rint(numbers / step) * step - numbers
        return float(errors**2 @ counts / max(numbers**2 @ counts, 1e-60))

    def grid(self, dtype: Any, clips: bool) -> Grid:
        """A grid for the whole range or, with `clips`, for the part with least squared error."""
        numbers, counts = _MIDDLES[self.counts > 0], self.counts[self.counts > 0]
        low, high = (float(end(numbers, initial=0)) * (1 + 2**-6) for end in (np.min, np.max))
        if np.dtype(dtype).itemsize > 1:  # One of 16 bits is well spent on inputs that go further.
            return Grid.spanning(2 * low, 2 * high, dtype)
        shares = np.linspace(1, 0.3, 29) if clips else np.ones(1)
        # Unseen inputs go further than these, and large values matter most: clipping counts more.
        below = 4 * np.minimum(numbers - low * shares[:, None], 0) ** 2 @ counts
        above = 4 * np.maximum(numbers - high * shares[:, None], 0) ** 2 @ counts
        steps = (high * shares - low * shares[:, None]) / 255
        errors = below[:, None] + above + steps**2 / 12 * counts[numbers != 0].sum()
        first, last = np.unravel_index(errors.argmin(), errors.shape)
        return Grid.spanning(low * shares.item(first), high * shares.item(last), dtype)


@dataclass(eq=False)
class Channels:
    """Statistics of a layer's input, channel by channel.

    Attributes:
        samples: Some rows of each of the first batches.
    """

    count: int = 0
    total: Any = 0.0
    squares: Any = 0.0
    is_ordinary: bool = True
    samples: list[Array] = field(default_factory=list)

    def add(self, rows: Array) -> None:
        """Adds rows of shape [rows, channels]."""
        self.is_ordinary &= bool(
            -MASKS_FROM < rows.min(initial=0) <= rows.max(initial=0) < MASKS_FROM
        )
        if self.is_ordinary and len(rows):
            self.count += len(rows)
            self.total += rows.sum(0, np.float64)
            self.squares += np.square(rows).sum(0, np.float64)
            if sum(map(len, self.samples)) < _MOST_ROWS:
                self.samples.append(rows[:: math.ceil(len(rows) / _ROWS_A_BATCH)].copy())

    @property
    def mean(self) -> Array:
        """The mean of each channel."""
        return np.asarray(self.total / self.count, FLOAT32)


@dataclass
class Statistics:
    """Everything that calibration measured.

    Attributes:
        histograms: A histogram for each value whose range was asked for.
        channels: By node, its layer's input over all uses. Layers with one input share them.
        moments: The second moments of each layer's input, where they were asked for.
        shapes: The input shapes of each entry point's first batch.
    """

    histograms: dict[Value, Histogram] = field(default_factory=dict)
    channels: dict[Node, Channels] = field(default_factory=dict)
    moments: dict[Layer, Moments] = field(default_factory=dict)
    shapes: dict[Subfunction, list[tuple[int, ...]]] = field(default_factory=dict)
    batches: int = 0

    def merged(self, other: Statistics) -> Statistics:
        """These statistics, with others that were measured on the same batches."""
        return replace(
            other,
            histograms=self.histograms | other.histograms,
            channels=self.channels | other.channels,
            moments=self.moments | other.moments,
        )

    def has_range(self, value: Value) -> bool:
        """Whether a grid can hold what the value held."""
        return value in self.histograms and self.histograms[value].is_ordinary

    def of_input(self, node: Node) -> Channels | None:
        """The statistics of a layer's input, or None if no batch reached the layer."""
        found = self.channels.get(node)
        return found if found and (found.count or not found.is_ordinary) else None


def _input_of(node: Node) -> tuple[Value, int]:
    """A layer's input, and its axis of channels."""
    return node.args[0], 1 if node.op.name == "channels_first" else -1


def _rectified_sums(block: Block) -> dict[Value, Value]:
    """Maps each y that is only read in `relu(y + other)` to `other`.

    Values of y below `-other` make no difference, so its grid need not cover them.
    """
    reads, found = readers(block), dict[Value, Value]()
    for node in block.nodes:
        total = node.args[0].made_by("add") if node.op.name in ("relu", "relu6") else None
        if total and reads[total.outs[0]] == 1 and total.args[0].shape == total.args[1].shape:
            other, y = sorted(total.args, key=lambda x: (reads[x] == 1, x.serial))
            if reads[y] == 1 and y.const is None is other.const and other not in found.values():
                found[y] = other
    return found


def calibrate(
    block: Block,
    layers: Sequence[Layer],
    ranged: Collection[Value],
    compensated: Sequence[Layer],
    batches: Iterable[Feed],
) -> Statistics:
    """Runs the batches once.

    Args:
        layers: Those whose inputs are measured channel by channel.
        ranged: The values whose ranges are measured.
        compensated: The layers whose inputs' second moments are measured.
    """
    found, meter = Statistics({value: Histogram() for value in ranged}), MomentMeter(compensated)
    shared: dict[frozenset[tuple[Value, int]], Channels] = {}
    for layer in layers:
        inputs = frozenset(map(_input_of, layer.products))
        found.channels |= dict.fromkeys(layer.products, shared.setdefault(inputs, Channels()))
    takers: dict[Value, list[tuple[int, Channels]]] = {}
    for inputs, channels in shared.items():
        for value, axis in inputs:
            takers.setdefault(value, []).append((axis, channels))
    sums, waiting = _rectified_sums(block) if ranged else {}, dict[Value, Array]()

    def watch(value: Value, array: Array) -> None:
        if value in sums.values() or value in sums:
            waiting[value] = array
        for y, other in sums.items():
            if y in waiting and other in waiting and y in found.histograms:
                found.histograms[y].add(np.maximum(waiting.pop(y), -waiting.pop(other)))
        if value in found.histograms and value not in sums:
            found.histograms[value].add(array)
        for axis, channels in takers.get(value, ()):
            channels.add(np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis]))
        meter.watch(value, array)

    for part, batch in run_feeds(block, batches, watch, None if ranged else takers | meter.takers):
        found.shapes.setdefault(part, [x.shape for x in batch])
        found.batches += 1
    return replace(found, moments=meter.finished())
