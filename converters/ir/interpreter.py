"""Runs a graph in NumPy, so that a fault can be pinned on a pass, an exporter or a runtime."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxcross.converters.ir.graph import Array, Block, Node, Op, Type, Value, readers
from jaxcross.converters.ir.ops import OPS
from jaxcross.converters.ir.sizes import KnownSizes


def compute(op: Op, arrays: Sequence[Array]) -> list[Array]:
    """The results of one op that has no symbolic size. They may be views of the operands."""
    with np.errstate(all="ignore"):
        return _computed(op, arrays)


def _computed(op: Op, arrays: Sequence[Array]) -> list[Array]:
    results = OPS[op.name].compute(op, *arrays)
    return list(map(_as_type, results if len(op.outs) > 1 else [results], op.outs))


def _as_type(result: Any, of: Type) -> Array:
    array = np.asarray(result).astype(of.dtype, copy=False)
    return array if array.shape == of.shape else np.broadcast_to(array, of.shape)


def interpret(
    block: Block, inputs: Sequence[Array], watch: Callable[[Value, Array], None] | None = None
) -> list[Array]:
    """Computes the graph's outputs. `watch` is called with each computed value and its array."""
    sizes = KnownSizes([param.shape for param in block.params], [x.shape for x in inputs])
    reads = readers(block)
    arrays: dict[Value, Array] = {}
    with_numbers = functools.cache(lambda op: _with_numbers(op, sizes))  # Loops repeat their ops.

    def read(value: Value) -> Array:
        return arrays[value] if value.const is None else value.const

    def keep(values: Sequence[Value], results: Sequence[Array]) -> None:
        for value, array in zip(values, results, strict=True):
            arrays[value] = array
            if watch:
                watch(value, array)

    def run(block: Block, given: Sequence[Array]) -> list[Array]:
        keep(block.params, given)
        unread: dict[Value, int] = {}
        for node in block.nodes:
            if any(reads[out] for out in node.outs):
                keep(node.outs, apply(node, [read(arg) for arg in node.args]))
                unread.update((out, reads[out]) for out in node.outs)
                for arg in filter(unread.__contains__, node.args):
                    unread[arg] -= 1
                    if not unread[arg]:
                        del arrays[arg]
        return [read(result) for result in block.results]

    def apply(node: Node, args: list[Array]) -> list[Array]:
        if node.op.name == "if":
            return run(node.blocks[0 if args[0] else 1], args[1:])
        if node.op.name == "while":
            while run(node.blocks[0], args)[0]:
                args = run(node.blocks[1], args)
            return args
        op = with_numbers(node.op)
        return scan(op, node.blocks[0], args) if op.name == "scan" else _computed(op, args)

    def scan(op: Op, body: Block, args: list[Array]) -> list[Array]:
        carry, inputs = args[: op["carried"]], args[op["carried"] :]
        stacks = [np.empty(out.shape, out.dtype) for out in op.outs[len(carry) :]]
        for index in range(len(inputs[0])):
            results = run(body, [*carry, *(x[index, ...] for x in inputs)])
            carry = results[: len(carry)]
            for stack, row in zip(stacks, results[len(carry) :], strict=True):
                stack[index] = row
        return [*carry, *stacks]

    with np.errstate(all="ignore"):
        return run(block, inputs)


def _with_numbers(op: Op, sizes: KnownSizes) -> Op:
    outs = tuple(Type(tuple(map(sizes.size, out.shape)), out.dtype) for out in op.outs)
    params = jax.tree.map(
        lambda x: sizes.size(x) if jax.export.is_symbolic_dim(x) else x, dict(op.params)
    )
    return replace(op, outs=outs, params=params)
