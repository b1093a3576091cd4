"""Recognises layer norm and RMS norm over the last axis."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from jaxcross.converters.ir.graph import Value, is_static
from jaxcross.converters.passes import matching as m
from jaxcross.converters.passes.activations import of_float32
from jaxcross.converters.passes.rewriting import Rewriter, pass_by_op


@dataclass(frozen=True)
class _Spread:
    """A factor that divides each row of x by its root mean square, about its mean if `centred`."""

    factor: Value
    x: Value
    centred: bool
    epsilon: float


def _mean_square_of(y: Value) -> Value | None:
    node = m.bare(y).made_by("mean")
    is_rows = node is not None and m.is_row_reduction(y, "mean", node.args[0])
    return m.root_of_square(node.args[0]) if node and is_rows else None


def _uncentred(y: Value) -> Value | None:
    """Matches `y = x - mean(x)`, and returns x."""
    if node := y.made_by("sub"):
        x, mean = node.args
        if m.is_per_row(mean, x) and m.is_row_reduction(mean, "mean", x):
            return x
    return None


def _variance_of(y: Value) -> tuple[Value, bool] | None:
    y = m.bare(y)
    if clipped := m.beside(y, "max", 0):
        y = m.bare(clipped[0])
    if x := _mean_square_of(y):
        whole = _uncentred(x)
        return whole or x, whole is not None
    node = y.made_by("sub")
    if node and (x := _mean_square_of(node.args[0])) and node.args[0].shape == node.args[1].shape:
        mean = m.root_of_square(m.bare(node.args[1]))
        return (x, True) if mean and m.is_row_reduction(mean, "mean", x) else None
    return None


def _under_root(factor: Value, above: bool) -> Value | None:
    """Matches a factor that multiplies by `1 / sqrt(t)`, and returns t."""
    node = m.bare(factor).made_by("rsqrt", "sqrt", "pow", "div")
    if node is None:
        return None
    if node.op.name == "div":
        return _under_root(node.args[1], not above) if node.args[0].scalar == 1 else None
    power = {"rsqrt": -0.5, "sqrt": 0.5}.get(node.op.name, node.args[-1].scalar)
    return node.args[0] if power == (-0.5 if above else 0.5) else None


def _spreads(y: Value) -> Iterator[_Spread]:
    product = m.product_of(y)
    for factor in (*product.above, *product.below):
        total = _under_root(factor, factor in product.above)
        shifted = m.beside(m.bare(total), "add") if total else None
        if shifted and shifted[1] >= 0 and (variance := _variance_of(shifted[0])):
            x = variance[0]
            if m.is_per_row(factor, x) and is_static(x.shape[-1:]):
                yield _Spread(factor, *variance, shifted[1])


def _scales(product: m.Product, spread: _Spread, main: Value) -> list[Value] | None:
    """The factors other than the spread and `main`, if all of them are per channel."""
    rest = [*product.above, *product.below]
    if (
        main not in product.above
        or spread.factor not in rest
        or set(product.below) - {spread.factor}
    ):
        return None
    rest.remove(main)
    rest.remove(spread.factor)
    return rest if all(m.is_per_channel(factor, spread.x) for factor in rest) else None


def _norm(g: Rewriter, spread: _Spread, coefficient: float, scales: Sequence[Value]) -> Value:
    x, channels = spread.x, spread.x.shape[-1]
    start = g.constant(coefficient, x.dtype)
    scale = functools.reduce(lambda a, b: g.each("mul", a, b), scales, start)
    vectors = [m.channel_vector(g, scale.unbroadcast, channels)]
    if not spread.centred:
        return g.call("rms_norm", x.type, x, *vectors, epsilon=spread.epsilon)
    zeros = g.dense(np.zeros(channels), x.dtype)
    return g.call("layer_norm", x.type, x, *vectors, zeros, epsilon=spread.epsilon)


@of_float32
def _of_product(g: Rewriter, y: Value) -> Value | None:
    for spread in _spreads(y):
        product = m.product_of(y, spread.x)
        mains = [f for f in product.above if (_uncentred(f) if spread.centred else f) is spread.x]
        scales = _scales(product, spread, mains[0]) if mains else None
        if scales is not None and y.shape == spread.x.shape:
            return _norm(g, spread, product.coefficient, scales)
    return _scaled(g, y)


def _scaled(g: Rewriter, y: Value) -> Value | None:
    """Folds a per-channel scale that follows a norm into the norm."""
    node = y.made_by("mul")
    for x, other in (node.args, node.args[::-1]) if node else ():
        norm = x.made_by("layer_norm", "rms_norm")
        if norm and m.is_per_channel(other, x):
            scale, given = m.channel_vector(g, other, x.shape[-1]), norm.args[1:]
            # Zero times a scale that is an input might be NaN, but then so is the result.
            vectors = [v if v.scalar == 0 else g.each("mul", v, scale) for v in given]
            vectors = [m.channel_vector(g, v.unbroadcast, x.shape[-1]) for v in vectors]
            return g.apply(norm.op, [norm.args[0], *vectors])[0]
    return None


def _shifted(g: Rewriter, x: Value, bias: Value) -> Value | None:
    norm = x.made_by("layer_norm")
    if norm is None or norm.args[2].scalar != 0 or not m.is_per_channel(bias, x):
        return None
    return g.apply(norm.op, [*norm.args[:2], m.channel_vector(g, bias, x.shape[-1])])[0]


def _mean_term(
    terms: list[tuple[int, Value]], spread: _Spread, coefficient: float, scales: list[Value]
) -> Value | None:
    """Finds the term `-coefficient * mean(x) * scales`, divided by the spread."""
    for sign, term in terms:
        other = m.product_of(term)
        means = [f for f in other.above if m.is_row_reduction(f, "mean", spread.x)]
        fits = means and m.is_per_row(means[0], spread.x)
        fits = fits and _scales(other, spread, means[0]) == scales
        if fits and sign * other.coefficient == -coefficient:
            return term
    return None


def _multiplied_out(g: Rewriter, y: Value) -> Value | None:
    """Recognises layer norm as Keras writes it: `x * s + (bias - mean * s)`."""
    node = y.made_by("add", "sub")
    assert node is not None
    first, rest = node.args[0], m.terms_of(node.args[1], -1 if node.op.name == "sub" else 1, 1)
    for spread in _spreads(first):
        product = m.product_of(first, spread.x)
        scales = _scales(product, spread, spread.x)
        if not spread.centred or scales is None or y.shape != spread.x.shape:
            continue
        if term := _mean_term(rest, spread, product.coefficient, scales):
            result = _norm(g, spread, product.coefficient, scales)
            for sign, bias in rest:
                if bias is not term and sign > 0:
                    result = _shifted(g, result, bias) or g.each("add", result, bias)
                elif bias is not term:
                    result = g.each("sub", result, bias)
            return result
    return None


@of_float32
def _of_sum(g: Rewriter, y: Value) -> Value | None:
    node = y.made_by("add")
    added = node and (_shifted(g, *node.args) or _shifted(g, *node.args[::-1]))
    return added or _multiplied_out(g, y)


NORMS = pass_by_op(
    "recognise layer norm and RMS norm",
    {"mul": _of_product, "div": _of_product, "add": _of_sum, "sub": _of_sum},
    ("mean",),
)
