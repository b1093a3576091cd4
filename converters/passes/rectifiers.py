"""Recognises leaky ReLU, PReLU and ELU, so that no element-wise choice is left: those are slow."""

from __future__ import annotations

import numpy as np

from jaxcross.converters.ir.graph import FLOAT32, Node, Value
from jaxcross.converters.passes import matching as m
from jaxcross.converters.passes.rewriting import Rewriter, pass_by_op


def _by_sign(node: Node) -> tuple[Value, Value, Value] | None:
    """Matches a choice by the sign of x. Returns x, and the values for positive and negative x."""
    yes, no, condition = node.args
    test = condition.made_by("gt", "ge", "lt", "le")
    if test is None or node.op.dtype != FLOAT32:
        return None
    for flipped, (x, zero) in enumerate((test.args, test.args[::-1])):
        if zero.scalar == 0 and x.shape == node.op.shape:
            return (x, yes, no) if (test.op.name in ("gt", "ge")) != flipped else (x, no, yes)
    return None


def _negative_side(node: Node) -> tuple[Value, m.Product] | None:
    """Matches a choice that keeps positive x. Returns x and the factors of the other value."""
    found = _by_sign(node)
    if found is None or found[1] is not found[0]:
        return None
    product = m.product_of(found[2], found[0])
    is_plain = not product.below and 1e-30 < abs(product.coefficient) < 1e30
    return (found[0], product) if is_plain else None


def _equals_where_negative(y: Value, x: Value) -> bool:
    """Whether y is x, perhaps with its positive elements set to 0, as `jax.nn.elu` has it."""
    if node := y.made_by("choose"):
        found = _by_sign(node)
        return found is not None and found[0] is x and found[2] is x and found[1].scalar == 0
    clipped = m.beside(y, "min", 0)
    return y is x or (clipped is not None and clipped[0] is x)


def _exponent(y: Value) -> Value | None:
    """Matches `expm1(x)` or `exp(x) - 1`, and returns x."""
    if node := y.made_by("expm1"):
        return node.args[0]
    if (node := y.made_by("elu")) and node.op["alpha"] == 1:  # From `_clipped_expm1`.
        return node.args[0]
    node = y.made_by("sub")
    power = node.args[0].made_by("exp") if node and node.args[1].scalar == 1 else None
    return power.args[0] if power else None


def _rectifier(g: Rewriter, node: Node) -> Value | None:
    if not (found := _negative_side(node)) or len(found[1].above) != 1:
        return None
    x, (factor,), alpha = found[0], found[1].above, found[1].coefficient
    if factor is x:
        return g.call("leaky_relu", x.type, x, alpha=alpha)
    exponent = _exponent(factor)
    is_elu = exponent is not None and _equals_where_negative(exponent, x)
    return g.call("elu", x.type, x, alpha=alpha) if is_elu else None


def _clipped_expm1(g: Rewriter, node: Node) -> Value | None:
    """Matches `expm1(min(x, 0) / alpha)`, as in CELU. With no positive operand, that is an ELU."""
    (x,), product = node.args, m.product_of(*node.args)
    is_scaled = product.coefficient > 0 and len(product.above) == 1 and not product.below
    fits = is_scaled and x.dtype == FLOAT32 and m.beside(product.above[0], "min", 0)
    return g.call("elu", x.type, x, alpha=1.0) if fits else None


def _prelu(g: Rewriter, node: Node) -> Value | None:
    """Turns a ReLU with a slope for each channel into the sum of its two sides."""
    if not (found := _negative_side(node)) or len(found[1].above) != 2:
        return None
    x, product = found
    slopes = [factor.const for factor in product.above if factor is not x]
    if len(slopes) != 1 or slopes[0] is None or not np.isfinite(slopes[0]).all():
        return None
    slope = g.dense(slopes[0] * product.coefficient, FLOAT32)
    # OpenVINO's Relu loses NaN, and its Min keeps one only in the second operand.
    return g.each("add", g.each("relu", x), g.each("mul", g.each("min", 0, x), slope))


RECTIFIERS = pass_by_op(
    "recognise leaky ReLU and ELU", {"choose": _rectifier, "expm1": _clipped_expm1}
)
PRELU = pass_by_op("recognise PReLU", {"choose": _prelu})
