"""Keeps empty arrays away from the kernels that crash on them or return stale memory.

A symbolic size such as `n - 1` may be 0. Such an axis is padded to at least 1 before the kernel,
and the result is cut back. At all other sizes both steps add and remove nothing.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxcross.converters.ir.graph import BOOL, INT32, Block, Dim, Node, Op, Shape, Type, Value
from jaxcross.converters.ir.ops.layers import WINDOWS
from jaxcross.converters.jax_compat import surely
from jaxcross.converters.lowering.rules.reductions import identity
from jaxcross.converters.passes.rewriting import Pass, Rewriter, pass_by_op


class EmptyArrayError(ValueError):
    """An input or output has no elements, which the runtime cannot take."""


def _may_be_zero(dim: Dim) -> bool:
    return not surely(lambda: dim >= 1)


def _at_least_one(shape: Shape, axes: Iterable[int]) -> Shape:
    chosen = {axis % len(shape) for axis in axes if shape and _may_be_zero(shape[axis])}
    return tuple(jax.core.max_dim(d, 1) if a in chosen else d for a, d in enumerate(shape))


def _padded(g: Rewriter, x: Value, shape: Shape, value: Any) -> Value:
    if shape == x.shape:
        return x
    if x.dtype == BOOL:
        return g.each("ne", _padded(g, g.each("cast", x, dtype=INT32), shape, value), 0)
    widths = tuple((0, new - old) for new, old in zip(shape, x.shape, strict=True))
    op = Op("pad_edges", (Type(shape, x.dtype),), {"widths": widths})
    return g.add_node(op, [x, g.constant(value, x.dtype)])[0]


def _reshaped(g: Rewriter, y: Value) -> Value:
    """Restates a slice's shape, which TF.js works out differently if the slice is empty."""
    return g.add_node(Op("reshape", (y.type,)), [y])[0]


def _step(g: Rewriter, node: Node) -> Value | None:
    op = node.op
    if op.name == "slice":
        return _reshaped(g, node.outs[0]) if any(map(_may_be_zero, op.shape)) else None
    # Spatial axes are left out: images that small are not worth two copies in every layer.
    windowed = op.name in WINDOWS
    shapes = [
        _at_least_one(
            x.shape,
            (0, -1) if windowed and x in (node.args[0], *node.outs) else range(len(x.shape)),
        )
        for x in (*node.args, *node.outs)
    ]
    if shapes == [x.shape for x in (*node.args, *node.outs)]:
        return None
    value = identity(op.name.removeprefix("reduce_"), op.dtype) if "axes" in op.params else 0
    args = [_padded(g, x, shape, value) for x, shape in zip(node.args, shapes, strict=False)]
    (y,) = g.add_node(op.changed(shapes[-1]), args)
    if y.shape == op.shape:
        return y
    bounds = {"start_indices": (0,) * len(op.shape), "limit_indices": op.shape, "strides": None}
    return _reshaped(g, g.add_node(Op("slice", op.outs, bounds), [y])[0])


def refusing_empty(runtime: str, inputs: bool) -> Pass:
    """Makes a pass that refuses an output with no elements, and such an input if `inputs`."""

    def run(block: Block) -> Block:
        sides = {"input": block.params if inputs else [], "output": block.results}
        for side, values in sides.items():
            if empty := [f"{n} ({x.type})" for n, x in enumerate(values) if 0 in x.shape]:
                raise EmptyArrayError(
                    f"{runtime} takes no {side} without elements, and the model has {side} "
                    f"{empty[0]}, counted from 0. Leave that array out."
                )
        return block

    return Pass("refuse empty inputs and outputs", run)


class _EmptyInputFolder(Rewriter):
    def read(self, old: Value) -> Value:
        x = super().read(old)
        return self.dense(np.zeros(x.shape), x.dtype) if 0 in x.shape else x

    def step(self, node: Node) -> list[Value] | None:
        return None if node.blocks else self.folded(node.op, node.args)


def _fold_empty_inputs(block: Block) -> Block:
    has_empty = any(0 in x.shape for x in block.params)
    return _EmptyInputFolder().rewritten(block) if has_empty else block


# For a runtime with fixed sizes that crashes on an op whose operand has no elements.
UNREAD_EMPTY_INPUTS = Pass("read constants in place of empty inputs", _fold_empty_inputs)


def never_empty(*names: str) -> Pass:
    """Makes a pass that pads the operands of the named ops wherever they may be empty."""
    return pass_by_op("pad arrays that may be empty", dict.fromkeys(names, _step))
