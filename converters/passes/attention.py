"""Recognises `softmax(q @ k.T * scale + bias) @ v`, in any layout of its axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from jaxcross.converters.ir.graph import FLOAT32, Node, Type, Value, is_static
from jaxcross.converters.ir.ops.layers import ABSORBING, Masking
from jaxcross.converters.passes import axes as ax
from jaxcross.converters.passes.caches import reads_a_cache
from jaxcross.converters.passes.masks import may_add_mask
from jaxcross.converters.passes.rewriting import Rewriter, pass_by_op

# A fill between `ABSORBING` and this is recognised only where it shortens the reading of a cache.
_HIGHEST_FILL = -1e4


@dataclass(frozen=True)
class _Term:
    """A bias that is added to the scores or, with a `fill`, a mask.

    The scores become `fill` wherever the mask equals `hides`.
    """

    value: Value
    axes: ax.Axes
    fill: Value | None = None
    hides: bool = False


def _hidden_scores(choice: Node) -> Value | None:
    """The scores operand of a `choose`, if its other operand is a very low fill value."""
    for scores, fill in (choice.args[:2], choice.args[1::-1]):
        is_low = fill.scalar is not None and fill.scalar <= _HIGHEST_FILL
        if is_low and scores.shape == choice.op.shape:
            return scores
    return None


def _back_to_product(y: Value, depth: int = 8) -> tuple[Node, list[tuple[Node, Value]]] | None:
    """Walks back from y to the matmul of the scores.

    Returns that matmul, and each later node together with its operand that holds the scores.
    """
    if product := y.made_by("matmul"):
        return product, []
    node = y.made_by("reshape", "transpose", "mul", "div", "add", "choose") if depth else None
    if node is None:
        return None
    for x in node.args[:2]:
        holds_scores = len(node.args) == 1 or x.shape == y.shape
        if holds_scores and (found := _back_to_product(x, depth - 1)):
            return found[0], [*found[1], (node, x)]
    return None


def _follow(
    axes: ax.Axes, steps: list[tuple[Node, Value]]
) -> tuple[ax.Axes, float, list[_Term]] | None:
    """Follows the scores to the softmax. Returns their axes there, their scale and the terms."""
    scale, terms = 1.0, list[_Term]()
    for node, scores in steps:
        name = node.op.name
        other = node.args[node.args[0] is scores] if len(node.args) > 1 else scores
        if name in ("reshape", "transpose"):
            axes = ax.after(axes, [node])
        elif name == "add":
            terms.append(_Term(other, axes))
        elif name == "choose" and _hidden_scores(node) is scores:
            terms.append(_Term(node.args[2], axes, other, hides=other is node.args[0]))
        elif (
            name != "choose"
            and other.scalar
            and not terms
            and (name, other) != ("div", node.args[0])
        ):
            scale *= float(other.scalar) ** (1 if name == "mul" else -1)
        else:
            return None
    return axes, scale, terms


def _bias(g: Rewriter, terms: list[_Term], want: ax.Axes) -> list[Value]:
    bias = None
    for term in terms:
        value = ax.arranged(g, term.value, term.axes, want)
        if term.fill is None:
            bias = g.each("add", bias, value) if bias else value
        else:
            sides = term.fill, bias or g.constant(0, FLOAT32)
            bias = g.each("choose", *(sides if term.hides else sides[::-1]), value)
    return [bias] if bias else []


def _masking(terms: list[_Term], q: Value, k: Value, v: Value) -> Masking:
    if all(term.fill is None for term in terms) or may_add_mask(q, k, v):
        return Masking.ADDS
    return Masking.BOTH if any(term.fill is None for term in terms) else Masking.REPLACES


def _masked(
    g: Rewriter, terms: list[_Term], axes: ax.Axes, *qkv: Value
) -> tuple[list[Value], dict[str, object]] | None:
    """The bias operand of attention, if it has one, and the parameters that say how it applies."""
    soft = [term.fill.scalar for term in terms if term.fill and term.fill.scalar > ABSORBING]
    if not soft:
        return _bias(g, terms, axes), {"masking": _masking(terms, *qkv)}
    bias = _bias(g, [replace(terms[0], fill=g.constant(2 * ABSORBING, FLOAT32))], axes)
    params = {"masking": Masking.REPLACES, "fill": float(soft[0])}
    return (bias, params) if len(terms) == 1 and reads_a_cache(*qkv, *bias) else None


def _operand_axes(
    node: Node, index: int, stack: ax.Axes, free: Sequence[ax.SubAxis], summed: Sequence[ax.SubAxis]
) -> ax.Axes:
    """The axes of one operand of a product."""
    summed_last = node.op["transpose_b"] if index else not node.op["transpose_a"]
    return [*stack, free, summed] if summed_last else [*stack, summed, free]


@dataclass(frozen=True)
class _Weights:
    """Attention weights: a matmul's scores after a scale, some terms, a softmax and some views.

    Attributes:
        scoring: The matmul of the queries and the keys.
        start: The axes of that matmul's result.
        at_softmax: Those axes as the softmax has them.
        end: Those axes as the matmul with the values has them.
    """

    scoring: Node
    start: ax.Axes
    at_softmax: ax.Axes
    end: ax.Axes
    scale: float
    terms: list[_Term]


def _weights(g: Rewriter, x: Value) -> _Weights | None:
    """Reads x as attention weights, if it is made like them."""
    result, views = ax.views_before(x)
    softmax = result.made_by("softmax") if g.readers[result] == 1 else None
    found = _back_to_product(softmax.args[0]) if softmax else None
    if found is None or len(found[0].args) > 2:
        return None
    scoring, steps = found
    start = ax.axes_of(scoring.op.shape)
    if (followed := _follow(start, steps)) is None:
        return None
    at_softmax, scale, terms = followed
    return _Weights(scoring, start, at_softmax, ax.after(at_softmax, views), scale, terms)


def _heads_and_length(
    weights: _Weights, queries: list[ax.SubAxis]
) -> tuple[list[ax.SubAxis], list[ax.SubAxis]]:
    """Splits the queries' sub-axes into heads that share their keys, and the sequence's length."""
    length = [part for part in ax.sub_axes(*weights.at_softmax[-2:-1]) if part in queries]
    return [part for part in queries if part not in length], length


def _unrepeated(g: Rewriter, x: Value) -> Value | None:
    """Keys or values with each head once, if x repeats each for a group of query heads."""
    source, views = ax.views_before(x)
    if (node := source.made_by("broadcast")) is None:
        return None
    start, once = ax.axes_of(source.shape), node.args[0]
    try:
        batch, heads, *rest = ax.after(start, views)
    except ax.CrossingReshapeError:
        return None
    shape = once.shape or (1,) * len(start)
    copies = ax.sub_axes(*(axis for axis, dim in zip(start, shape, strict=True) if dim == 1))
    kept = [part for part in ax.sub_axes(heads) if part not in copies]
    if ax.sub_axes(heads) != [*kept, *copies]:
        return None
    return ax.arranged(g, once, start, [batch, kept, *rest])


def _attend(g: Rewriter, mixing: Node, side: int) -> Value | None:
    """Replaces the matmul of weights and values by attention. `side` is the weights' operand."""
    if (weights := _weights(g, mixing.args[side])) is None:
        return None
    scoring, (*stack, rows, columns) = weights.scoring, weights.start
    *their_stack, first, last = weights.end
    flipped = _operand_axes(mixing, side, [], first, last)[0] is not first
    queries, keys = map(ax.sub_axes, (last, first) if flipped else (first, last))
    keys_side = int(keys == ax.sub_axes(columns))
    if not keys == ax.sub_axes(weights.at_softmax[-1]) == ax.sub_axes((rows, columns)[keys_side]):
        return None
    if ax.sub_axes(*their_stack) != ax.sub_axes(*stack) or not keys:
        return None
    group, length = _heads_and_length(weights, queries)
    batch, heads = [*stack, [], []][:2]
    given = scoring.args[0].shape[-2 if scoring.op["transpose_a"] else -1]
    depth, width = ax.axes_of((given, mixing.op.shape[-2 if side else -1]))
    if not is_static(map(ax.size_of, (group, heads, depth, width))):
        return None
    query_axes = [batch, [*heads, *group], length]

    def of_scoring(index: int, want: ax.Axes) -> Value:
        have = _operand_axes(scoring, index, stack, (rows, columns)[index], depth)
        return ax.arranged(g, scoring.args[index], have, [*want, depth])

    q, k = of_scoring(1 - keys_side, query_axes), of_scoring(keys_side, [batch, heads, keys])
    have = _operand_axes(mixing, 1 - side, their_stack, width, keys)
    v = ax.arranged(g, mixing.args[1 - side], have, [batch, heads, keys, width])
    few_k, few_v = _unrepeated(g, k), _unrepeated(g, v)
    if few_k and few_v and few_k.shape[:3] == few_v.shape[:3]:
        k, v = few_k, few_v
    out = Type((*q.shape[:3], v.shape[3]), FLOAT32)
    if (masked := _masked(g, weights.terms, [*query_axes, keys], q, k, v)) is None:
        return None
    y = g.call("attention", out, q, k, v, *masked[0], scale=weights.scale, **masked[1])
    result = [width, queries] if side else [queries, width]
    return ax.arranged(g, y, [*query_axes, width], [*their_stack, *result])


def _attention(g: Rewriter, node: Node) -> Value | None:
    try:
        fits = node.op.dtype == FLOAT32 and 0 not in node.op.shape
        return (_attend(g, node, 0) or _attend(g, node, 1)) if fits else None
    except ax.CrossingReshapeError:
        return None


ATTENTION = pass_by_op("recognise attention", {"matmul": _attention}, ("softmax",))
