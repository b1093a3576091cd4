"""Follows the elements of an array through a chain of reshapes and transposes.

The array's axes are factored into sub-axes, as finely as its reshapes need. A reshape then only
regroups the sub-axes, and a transpose reorders the groups.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from jaxcross.converters.ir.graph import Dim, Node, Shape, Value
from jaxcross.converters.jax_compat import surely
from jaxcross.converters.lowering.families import SAFE_RANK
from jaxcross.converters.passes.rewriting import Rewriter, pass_by_op


class CrossingReshapeError(Exception):
    """A reshape cannot be expressed by regrouping sub-axes, as from (2, 3) to (3, 2)."""


@dataclass(eq=False)
class SubAxis:
    """A factor of an axis. Once a reshape splits it, it stands for its two `halves`."""

    size: Dim
    halves: tuple[SubAxis, ...] = ()


Axes = Sequence[Sequence[SubAxis]]


def axes_of(shape: Shape) -> list[list[SubAxis]]:
    """Makes one new sub-axis for each axis of a shape. An axis of size 1 gets none."""
    return [[] if dim == 1 else [SubAxis(dim)] for dim in shape]


def sub_axes(*axes: Iterable[SubAxis]) -> list[SubAxis]:
    """The finest sub-axes of some axes, in order."""
    return [fine for axis in axes for s in axis for fine in (sub_axes(s.halves) or [s])]


def size_of(axis: Iterable[SubAxis]) -> Dim:
    """The size of an axis."""
    return math.prod(part.size for part in axis)


def _divides(part: Dim, whole: Dim) -> bool:
    return part != 0 and surely(lambda: whole % part == 0)


def regrouped(axes: Axes, shape: Shape) -> list[list[SubAxis]]:
    """The axes after a reshape."""
    left, groups = sub_axes(*axes), []
    for dim in shape:
        group: list[SubAxis] = []
        while dim != 1:
            if left and _divides(left[0].size, dim):
                dim //= left[0].size
                group.append(left.pop(0))
            elif left and _divides(dim, left[0].size):
                left[0].halves = SubAxis(dim), SubAxis(left[0].size // dim)
                left[:1] = left[0].halves
            else:
                raise CrossingReshapeError
        groups.append(group)
    return groups


def after(axes: Axes, views: Iterable[Node]) -> Axes:
    """The axes after some reshapes and transposes."""
    for node in views:
        if node.op.name == "reshape":
            axes = regrouped(axes, node.op.shape)
        else:
            axes = [axes[axis] for axis in node.op["permutation"]]
    return axes


def views_before(y: Value, *also: str) -> tuple[Value, list[Node]]:
    """The value that y is a view of, and the reshapes, transposes and `also` ops in between."""
    views: list[Node] = []
    while node := y.made_by("reshape", "transpose", *also):
        views.insert(0, node)
        y = node.args[0]
    return y, views


def _runs(order: list[SubAxis], varied: list[SubAxis], axes: Axes) -> list[list[SubAxis]]:
    """Groups the sub-axes that stay adjacent from `varied` to `order`: the axes of a transpose.

    A run stays within one of `axes`, unless the transpose would then have too many.
    """
    home = {part: index for index, axis in enumerate(axes) for part in axis}

    def grouped(key: Callable[[SubAxis], object]) -> list[list[SubAxis]]:
        keyed = itertools.groupby(order, lambda s: (varied.index(s) - order.index(s), key(s)))
        return [list(run) for _, run in keyed]

    runs = grouped(home.get)
    return runs if len(runs) <= SAFE_RANK else grouped(lambda _: None)


def arranged(g: Rewriter, x: Value, have: Axes, want: Axes) -> Value:
    """Rearranges x from the axes `have` to the axes `want`, with at most one transpose.

    x may have size 1 where `have` does not. It is broadcast only if a wanted axis mixes such
    sub-axes with others.
    """
    shape = x.shape or (1,) * len(have)
    varied = sub_axes(*(axis for axis, dim in zip(have, shape, strict=True) if dim != 1))
    order = [part for part in sub_axes(*want) if part in varied]
    axes = [sub_axes(axis) if set(sub_axes(axis)) & set(varied) else [] for axis in want]
    runs = _runs(order, varied, axes)
    before = sorted(runs, key=lambda run: varied.index(run[0]))
    x = g.transpose(g.reshape(x, tuple(map(size_of, before))), list(map(before.index, runs)))
    if len(fine := sub_axes(*axes)) > len(order):
        x = g.reshape(x, tuple(part.size if part in varied else 1 for part in fine))
        x = g.broadcast(x, tuple(part.size for part in fine))
    return g.reshape(x, tuple(map(size_of, axes)))


def _collapse(g: Rewriter, node: Node) -> Value | None:
    x, views = views_before(node.outs[0])
    ranks = [len(view.op.shape) for view in views if view.op.name == "transpose"]
    if len(ranks) < 2 and max(ranks, default=0) <= SAFE_RANK:
        return None
    start = axes_of(x.shape)
    try:
        return arranged(g, x, start, after(start, views))
    except CrossingReshapeError:
        return None


COLLAPSE = pass_by_op(
    "collapse chains of transposes", {"reshape": _collapse, "transpose": _collapse}, ("transpose",)
)
