"""Decides whether a mask can be added to attention's scores, which is faster than selecting."""

from __future__ import annotations

from jaxcross.converters.ir.graph import Value
from jaxcross.converters.passes.axes import views_before

_NORMS = ("layer_norm", "rms_norm")
_MOVES = ("reshape", "transpose", "slice", "concatenate", "broadcast", "rev")
_ARITHMETIC = ("add", "sub", "mul", "div", "neg", "rotary")
_DEPTH = 16


def may_add_mask(q: Value, k: Value, v: Value) -> bool:
    """Whether queries, keys and values are all projections of the result of one norm.

    No score is then huge. A score is NaN only if a value is too, and a weight of 0 on that value
    gives NaN in JAX as well. So an added mask gives what a replacing one gives.
    """
    sources = set[Value | None]().union(*(_projected(x, _DEPTH) for x in (q, k, v)))
    source = sources.pop() if len(sources) == 1 else None
    return source is not None and _is_normalised(source)


def _is_table(x: Value) -> bool:
    """Whether x is a constant, or sines and cosines such as those of a rotary embedding."""
    node = x.made_by(*_MOVES, "neg", "take", "slice_at")
    if node is None:
        return x.const is not None or bool(x.made_by("sin", "cos"))
    return all(_is_table(arg) for arg in node.args if arg.dtype == x.dtype)


def _projected(x: Value, depth: int) -> set[Value | None]:
    """The inputs of the dense layers that x comes from. None stands for any other source."""
    if (layer := x.made_by("matmul")) and all(arg.const is not None for arg in layer.args[1:]):
        return {views_before(layer.args[0])[0]}
    node = x.made_by(*_MOVES, *_ARITHMETIC, *_NORMS) if depth else None
    if node is None or (node.op.name == "div" and not node.args[1].scalar):
        return {None}
    operands = (arg for arg in node.args if not _is_table(arg))
    return set[Value | None]().union(*(_projected(arg, depth - 1) for arg in operands))


def _is_normalised(x: Value) -> bool:
    node = x.made_by(*_NORMS, "add", "mul")
    if node is None or any(arg.const is None and arg.scalar is None for arg in node.args[1:]):
        return False
    return node.op.name in _NORMS or _is_normalised(views_before(node.args[0])[0])
