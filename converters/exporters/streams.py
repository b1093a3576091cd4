"""Fixes an entry point's symbolic length at one, if feeding it step by step changes nothing.

A runtime with no dynamic sizes can then take a stream of frames or tokens of any length: the file
takes one element a call, and its loader makes as many calls as there are elements.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxcross.converters import jax_compat
from jaxcross.converters.base import Arrays
from jaxcross.converters.ir.graph import is_static
from jaxcross.converters.loaders.layout import StreamAxes, by_steps
from jaxcross.converters.program import Program
from jaxcross.converters.stateful import StatefulProgram

_TESTED_LENGTH = 3


@dataclass(frozen=True)
class _StreamingEntry:
    """An entry point, with the axis along which each of its own inputs and outputs streams."""

    call: Callable[..., Sequence[Any]]
    axes: StreamAxes

    def run(self, inputs: Arrays) -> tuple[Arrays, list[Arrays]]:
        """Makes one call as steps. Returns its outputs and state, and the inputs of every step."""
        count, own = map(len, self.axes)
        state, steps = list(inputs[count:]), []

        def step(elements: Arrays) -> Arrays:
            steps.append([*elements, *state])
            results = list(map(np.asarray, self.call(*steps[-1])))
            state[:] = results[own:]
            return results[:own]

        return [*by_steps(step, inputs[:count], self.axes), *state], steps


def _axes(arrays: Sequence[Any], length: Any) -> list[int | None] | None:
    """Each array's axis of this length, or None if the arrays have any other symbolic axis."""
    found = [[a for a, dim in enumerate(x.shape) if not is_static([dim])] for x in arrays]
    pairs = zip(arrays, found, strict=True)
    fits = all([x.shape[axis] for axis in axes] in ([], [length]) for x, axes in pairs)
    return [axes[0] if axes else None for axes in found] if fits else None


def _resized(example: Sequence[Any], axes: Sequence[int | None], length: int) -> Arrays:
    """The example's inputs at another length. No two of a stream's float elements are equal."""
    arrays = list(example)
    for index, axis in enumerate(axes):
        if axis is not None:
            x = np.moveaxis(np.take(arrays[index], range(length), axis, mode="wrap"), axis, -1)
            x = x * np.linspace(1, 0.5, length, dtype=x.dtype) if x.dtype.kind == "f" else x
            arrays[index] = np.moveaxis(x, -1, axis)
    return arrays


def _stream_of(entry: Program, leaves: int) -> _StreamingEntry | None:
    """The entry point as a stream, if in JAX three steps give what one call of three does."""
    length = next(d for x in entry.input_specs for d in x.shape if not is_static([d]))
    if entry.constraints or not str(length).isidentifier() or not len(entry.example):
        return None
    sides = entry.input_specs, jax.eval_shape(entry.fn, *entry.input_specs)
    ins, outs = (_axes(side[: len(side) - leaves], length) for side in sides)
    if ins is None or outs is None:
        return None
    jitted = jax.jit(entry.apply)
    stream = _StreamingEntry(lambda *xs: jitted(entry.weights, *xs), (ins, outs))
    inputs = _resized(entry.example, ins, _TESTED_LENGTH)
    pairs = zip(stream.run(inputs)[0], map(np.asarray, stream.call(*inputs)), strict=True)
    return stream if all(_is_close(*pair) for pair in pairs) else None


def _is_close(found: Any, wanted: Any) -> bool:
    if wanted.dtype.kind in "biu":
        return np.array_equal(found, wanted)
    return np.allclose(found, wanted, 1e-4, 1e-4 * np.nan_to_num(abs(wanted)).max(initial=0), True)


def one_step_a_call(program: Program | StatefulProgram) -> Program | StatefulProgram:
    """Fixes the length of each entry point that is a stream. Other symbolic sizes stay."""
    if not isinstance(program, StatefulProgram):
        return program
    entries, streams = dict(program.entries), {}
    for name, entry in program.entries.items():
        if entry.is_symbolic and (stream := _stream_of(entry, len(program.state))):
            example, streams[name] = _resized(entry.example, stream.axes[0], 1), stream
            specs = [jax_compat.spec(x.shape, x.dtype) for x in example]
            entries[name] = replace(entry, input_specs=specs, example=example)
    calls = program.calibration

    def calibration() -> Iterator[tuple[str, Arrays]]:
        for name, inputs in calls():
            steps = streams[name].run(inputs)[1] if name in streams else [inputs]
            yield from ((name, step) for step in steps)

    axes = {name: stream.axes for name, stream in streams.items()}
    return replace(program, entries=entries, calibration=calibration, stream_axes=axes)
