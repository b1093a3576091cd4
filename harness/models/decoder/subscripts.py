"""Which axes of an op's operands and result go together, as in the subscripts of `einsum`.

An axis of the result has its own index as its subscript. An operand's axis with that subscript is
one along which the op treats each element alone. Axes that are summed together share a negative
subscript, and any other axis has None.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from typing import Any, TypeAlias

from jaxcross.harness.models.decoder.graph import TraceNode

Subscripts: TypeAlias = list[int | None]

ELEMENTWISE = frozenset(
    """
    abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil
    clamp clz complex conj convert_element_type cos cosh digamma div eq eq_to erf erf_inv erfc exp
    exp2 expm1 floor ge gt igamma igammac imag integer_pow is_finite le le_to lgamma log log1p
    logistic lt lt_to max min mul ne neg nextafter not or polygamma population_count pow real
    reduce_precision rem round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical
    sign sin sinh sqrt square stop_gradient sub tan tanh xor zeta
    """.split()  # noqa: SIM905
)
REDUCTIONS = frozenset(f"reduce_{kind}" for kind in ("and", "max", "min", "or", "prod", "sum"))
SCATTERS = frozenset(["scatter", *(f"scatter-{kind}" for kind in ("add", "max", "min", "mul"))])
_ALONG_ONE_AXIS = ("concatenate", "cummax", "cummin", "cumprod", "cumsum", "sort", "split", "top_k")


def subscripts_of(node: TraceNode) -> list[Subscripts]:
    """The subscripts of each operand. An op that is not known here has only None."""
    if rule := _RULES.get(node.name):
        return rule(node)
    return [[None] * len(x.shape) for x in node.operands]


def resized(node: TraceNode, operands: Sequence[Any], shape: Sequence[Any]) -> Any:
    """Computes a node from operands of other sizes, which give a result of this shape."""
    if node.name == "reshape":
        return node.compute(operands, new_sizes=tuple(shape))
    if node.name in ("broadcast_in_dim", "iota"):
        return node.compute(operands, shape=tuple(shape))
    changes = {}
    for key in node.params.keys() & {"limit_indices", "slice_sizes"}:
        axes = zip(node.params[key], node.operands[0].shape, operands[0].shape, strict=True)
        changes[key] = tuple(size + (new - old) if size > 1 else size for size, old, new in axes)
    return node.compute(operands, **changes)


def _same(node: TraceNode, changed: Container[int] = ()) -> list[Subscripts]:
    """For an op that keeps every axis in its place, and changes those given or their sizes."""
    return [
        [
            axis if size == node.shape[axis] and axis not in changed else None
            for axis, size in enumerate(x.shape)
        ]
        for x in node.operands
    ]


def _along_one_axis(node: TraceNode) -> list[Subscripts]:
    axis = node.params.get("dimension", node.params.get("axis", -1))
    return _same(node, [axis % len(node.shape)])


def _without(rank: int, dropped: Sequence[int], start: int = 0) -> Subscripts:
    """Numbers the axes from `start`, but for the dropped ones, which count down from -1."""
    kept = iter(range(start, start + rank))
    return [-1 - dropped.index(axis) if axis in dropped else next(kept) for axis in range(rank)]


def _dropping(key: str) -> Callable[[TraceNode], list[Subscripts]]:
    def rule(node: TraceNode) -> list[Subscripts]:
        axes = node.params[key]
        return [_without(len(node.operands[0].shape), [axes] if isinstance(axes, int) else axes)]

    return rule


def _broadcast(node: TraceNode) -> list[Subscripts]:
    axes = zip(node.params["broadcast_dimensions"], node.operands[0].shape, strict=True)
    return [[axis if size == node.shape[axis] else None for axis, size in axes]]


def _reshape(node: TraceNode) -> list[Subscripts]:
    def spans(shape: Sequence[int]) -> list[tuple[int, int]]:
        return [(math.prod(shape[:axis]), size) for axis, size in enumerate(shape)]

    own = spans(node.shape) if node.params["dimensions"] is None else []
    return [[own.index(span) if span in own else None for span in spans(node.operands[0].shape)]]


def _stack(node: TraceNode) -> list[Subscripts]:
    axes: Subscripts = [axis for axis in range(len(node.shape)) if axis != node.params["axis"]]
    return [axes] * len(node.operands)


def _dot(node: TraceNode) -> list[Subscripts]:
    summed, stacked = node.params["dimension_numbers"]
    found, free = [], iter(range(len(stacked[0]), len(node.shape)))
    for x, own_summed, own_stacked in zip(node.operands, summed, stacked, strict=True):
        named = {axis: -1 - n for n, axis in enumerate(own_summed)}
        named |= {axis: n for n, axis in enumerate(own_stacked)}
        axes: Subscripts = [named[a] if a in named else next(free) for a in range(len(x.shape))]
        found.append(axes)
    return found


def _grouped_dot(node: TraceNode) -> list[Subscripts]:
    """For `lax.ragged_dot`, which multiplies each group of rows by a matrix of its own."""
    found: list[Subscripts] = [[None] * len(x.shape) for x in node.operands]
    numbers = node.params["ragged_dot_dimension_numbers"]
    is_plain = len(found[0]) == 2 and list(numbers.dot_dimension_numbers[0][0]) == [1]
    return [[0, None], *found[1:]] if is_plain else found


def _convolution(node: TraceNode) -> list[Subscripts]:
    (x, kernel), (own, of_kernel, of_result) = node.operands, node.params["dimension_numbers"]
    kept = {own[0]: of_result[0]}
    for n, padding in enumerate(node.params["padding"], 2):
        if kernel.shape[of_kernel[n]] == 1 and x.shape[own[n]] == node.shape[of_result[n]]:
            kept[own[n]] = None if any(padding) else of_result[n]
    return [[kept.get(axis) for axis in range(len(own))], [None] * len(own)]


def _gather(node: TraceNode) -> list[Subscripts]:
    x, numbers = node.operands[0], node.params["dimension_numbers"]
    rows = [axis for axis in range(len(node.shape)) if axis not in numbers.offset_dims]
    pairs = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    kept = {axis: rows[other] for axis, other in pairs}
    wide = [a for a in range(len(x.shape)) if a not in (*kept, *numbers.collapsed_slice_dims)]
    for axis, other in zip(wide, numbers.offset_dims, strict=True):
        if x.shape[axis] == node.shape[other]:
            kept[axis] = other
    return [[kept.get(axis) for axis in range(len(x.shape))], [*rows, None]]


def _scatter(node: TraceNode) -> list[Subscripts]:
    (_, indices, updates), numbers = node.operands, node.params["dimension_numbers"]
    stacked = numbers.operand_batching_dims
    kept = dict(zip(numbers.scatter_indices_batching_dims, stacked, strict=True))
    rows = [kept.get(axis, -1 - axis) for axis in range(len(indices.shape) - 1)]
    axes = range(len(node.shape))
    wide = [axis for axis in axes if axis not in (*stacked, *numbers.inserted_window_dims)]
    of_updates: Subscripts = list(rows)
    for axis, other in zip(numbers.update_window_dims, wide, strict=True):
        of_updates.insert(axis, other if updates.shape[axis] == node.shape[other] else None)
    return [[axis if axis in of_updates else None for axis in axes], [*rows, None], of_updates]


_RULES: dict[str, Callable[[TraceNode], list[Subscripts]]] = {
    **dict.fromkeys((*ELEMENTWISE, "slice", "dynamic_slice", "tile"), _same),
    **dict.fromkeys(_ALONG_ONE_AXIS, _along_one_axis),
    **dict.fromkeys((*REDUCTIONS, "argmax", "argmin"), _dropping("axes")),
    **dict.fromkeys(SCATTERS, _scatter),
    "broadcast_in_dim": _broadcast,
    "conv_general_dilated": _convolution,
    "dot_general": _dot,
    "dynamic_update_slice": lambda node: _same(
        node, [a for a, size in enumerate(node.operands[1].shape) if size != node.shape[a]]
    ),
    "gather": _gather,
    "pad": lambda node: _same(
        node, [axis for axis, each in enumerate(node.params["padding_config"]) if any(each)]
    ),
    "ragged_dot_general": _grouped_dot,
    "reshape": _reshape,
    "rev": lambda node: _same(node, node.params["dimensions"]),
    "squeeze": _dropping("dimensions"),
    "stack": _stack,
    "transpose": lambda node: [
        [list(node.params["permutation"]).index(axis) for axis in range(len(node.shape))]
    ],
    "unstack": _dropping("axis"),
}
