"""Recognises means, ReLU, GELU and softmax by their arithmetic, never by a function's name."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Polynomial

from jaxcross.converters.ir.graph import FLOAT32, Node, Type, Value, is_static
from jaxcross.converters.passes import matching as m
from jaxcross.converters.passes.rewriting import Rewriter, Step, pass_by_op

_GELU_CUBIC = math.sqrt(2 / math.pi) * np.array([0, 1, 0, 0.044715])


def of_float32(step: Callable[[Rewriter, Value], Value | None]) -> Step:
    """Makes a step from a function of a node's result. It only runs on float32, which fuses."""

    def on_node(g: Rewriter, node: Node) -> Value | None:
        return step(g, node.outs[0]) if node.op.dtype == FLOAT32 else None

    return on_node


@of_float32
def _mean(g: Rewriter, y: Value) -> Value | None:
    product = m.product_of(y)
    if len(product.above) != 1 or product.below or product.above[0].shape != y.shape:
        return None
    total = m.bare(product.above[0])
    if node := total.made_by("reduce_sum"):
        x, axes = node.args[0], tuple(node.op["axes"])
        count = math.prod(x.shape[axis] for axis in axes)
        if is_static([count]) and m.is_close(product.coefficient * count, 1):
            kept = tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape))
            out = Type(kept if kept == y.shape else total.shape, y.dtype)
            return g.reshape(g.call("mean", out, x, axes=axes), y.shape)
    if node := total.made_by("reduce_window_sum"):
        count = math.prod(node.op["window_dimensions"])
        if is_static([count]) and m.is_close(product.coefficient * count, 1):
            pooled = g.call("reduce_window_mean", total.type, *node.args, **node.op.params)
            return g.reshape(pooled, y.shape)
    return None


@of_float32
def _relu(g: Rewriter, y: Value) -> Value | None:
    found = m.beside(y, "max", 0)
    return g.each("relu", found[0]) if found and found[0].shape == y.shape else None


@of_float32
def _relu6(g: Rewriter, y: Value) -> Value | None:
    found = m.beside(y, "min", 6)
    node = found[0].made_by("relu") if found else None
    return g.each("relu6", *node.args) if node else None


def _polynomial(y: Value, x: Value, depth: int = 7) -> Polynomial | None:
    """Reads y as a polynomial in x, if it is one."""
    if y is x or y.scalar is not None:
        return Polynomial([0, 1] if y is x else [float(y.scalar)])
    node = y.made_by("add", "mul", "div", "neg", "square", "pow") if depth else None
    if node is None:
        return None
    parts = [part for arg in node.args if (part := _polynomial(arg, x, depth - 1)) is not None]
    if len(parts) < len(node.args):
        return None
    name, first, last, number = node.op.name, parts[0], parts[-1], node.args[-1].scalar
    if name == "pow":
        return first ** int(number) if number in (2, 3) else None
    if name == "div":
        return first / float(number) if number else None
    return first + last if name == "add" else -first if name == "neg" else first * last


def _is_gate(gate: Value, x: Value, approximate: bool) -> bool:
    """Whether `gate` is twice the normal distribution function of x."""
    shifted = m.beside(gate, "add", 1)
    if shifted:
        node = shifted[0].made_by("tanh" if approximate else "erf")
        wanted = _GELU_CUBIC if approximate else np.array([0, math.sqrt(0.5)])
    else:
        node, wanted = None if approximate else gate.made_by("erfc"), np.array([0, -math.sqrt(0.5)])
    found = _polynomial(node.args[0], x) if node else None
    return (
        found is not None and len(found) == len(wanted) and np.allclose(found.coef, wanted, 3e-7, 0)
    )


@of_float32
def _gelu(g: Rewriter, y: Value) -> Value | None:
    for x in m.partial_products(y):
        product = m.product_of(y, x)
        gates = [factor for factor in product.above if factor is not x]
        fits = len(product.above) == 2 and len(gates) == 1 and not product.below
        if fits and product.coefficient == 0.5 and x.shape == y.shape:
            for approximate in (True, False):
                if _is_gate(gates[0], x, approximate):
                    by_erfc = bool(gates[0].made_by("erfc"))
                    return g.call("gelu", x.type, x, approximate=approximate, by_erfc=by_erfc)
    return None


@of_float32
def _softmax(g: Rewriter, y: Value) -> Value | None:
    product = m.product_of(y)
    if (product.coefficient, len(product.above), len(product.below)) != (1, 1, 1):
        return None
    (exps,), (total,) = product.above, product.below
    exp = exps.made_by("exp")
    shift = exp.args[0].made_by("sub") if exp else None
    if not (shift and m.is_per_row(total, y) and m.is_row_reduction(total, "reduce_sum", exps)):
        return None
    x, top = shift.args
    fits = x.shape == y.shape and m.is_per_row(top, y) and m.is_row_reduction(top, "reduce_max", x)
    return g.call("softmax", x.type, x) if fits else None


MEANS = pass_by_op(
    "recognise means", {"mul": _mean, "div": _mean}, ("reduce_sum", "reduce_window_sum")
)
RELU = pass_by_op("recognise ReLU", {"max": _relu, "min": _relu6})
GELU = pass_by_op("recognise GELU", {"mul": _gelu, "div": _gelu}, ("tanh", "erf", "erfc"))
SOFTMAX = pass_by_op("recognise softmax", {"mul": _softmax, "div": _softmax}, ("reduce_max",))
