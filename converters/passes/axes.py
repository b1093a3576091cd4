"""Following the elements of an array through a chain of reshapes and transposes.

An array's axes are cut into strands, as finely as its reshapes need. A reshape then only groups
the strands anew, and a transpose reorders the groups.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from jaxcross.converters.ir.graph import Dim, Node, Shape, Value
from jaxcross.converters.jax_compat import surely
from jaxcross.converters.lowering.families import SAFE_RANK
from jaxcross.converters.passes.rewriting import Rewriter, stepping


class TangledError(Exception):
    """A reshape cuts across the strands, as from (2, 3) to (3, 2)."""


@dataclass(eq=False)
class Strand:
    """Part of an axis. Once it is cut, it stands for its `halves`."""

    size: Dim
    halves: tuple[Strand, ...] = ()


Axes = Sequence[Sequence[Strand]]


def axes_of(shape: Shape) -> list[list[Strand]]:
    """New strands for an array. An axis of size 1 has none."""
    return [[] if dim == 1 else [Strand(dim)] for dim in shape]


def strands(*axes: Iterable[Strand]) -> list[Strand]:
    """The finest strands of some axes, in order."""
    return [fine for axis in axes for s in axis for fine in (strands(s.halves) or [s])]


def size_of(axis: Iterable[Strand]) -> Dim:
    """The size of an axis."""
    return math.prod(strand.size for strand in axis)


def _divides(part: Dim, whole: Dim) -> bool:
    return part != 0 and surely(lambda: whole % part == 0)


def regrouped(axes: Axes, shape: Shape) -> list[list[Strand]]:
    """The axes after a reshape."""
    left, groups = strands(*axes), []
    for dim in shape:
        group: list[Strand] = []
        while dim != 1:
            if left and _divides(left[0].size, dim):
                dim //= left[0].size
                group.append(left.pop(0))
            elif left and _divides(dim, left[0].size):
                left[0].halves = Strand(dim), Strand(left[0].size // dim)
                left[:1] = left[0].halves
            else:
                raise TangledError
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


def views_before(y: Value) -> tuple[Value, list[Node]]:
    """The value of which y is a view, and the reshapes and transposes between, first to last."""
    views: list[Node] = []
    while node := y.made_by("reshape", "transpose"):
        views.insert(0, node)
        y = node.args[0]
    return y, views


def arranged(g: Rewriter, x: Value, have: Axes, want: Axes) -> Value:
    """x with other axes. Where x has size 1 and `have` has not, it stays 1 if a whole axis can."""
    shape = x.shape or (1,) * len(have)
    varied = strands(*(axis for axis, dim in zip(have, shape, strict=True) if dim != 1))
    order = [strand for strand in strands(*want) if strand in varied]
    axes = [strands(axis) if set(strands(axis)) & set(varied) else [] for axis in want]
    # Strands that stay together are one axis of the transpose. So are whole axes, if need be.
    for home in ({s: i for i, axis in enumerate(axes) for s in axis}, dict.fromkeys(order, 0)):
        keyed = itertools.groupby(order, lambda s: (varied.index(s) - order.index(s), home[s]))  # noqa: B023
        runs = [list(run) for _, run in keyed]
        if len(runs) <= SAFE_RANK:
            break
    before = sorted(runs, key=lambda run: varied.index(run[0]))
    x = g.transpose(g.reshape(x, tuple(map(size_of, before))), list(map(before.index, runs)))
    if len(fine := strands(*axes)) > len(order):
        x = g.reshape(x, tuple(strand.size if strand in varied else 1 for strand in fine))
        x = g.broadcast(x, tuple(strand.size for strand in fine))
    return g.reshape(x, tuple(map(size_of, axes)))


def _collapse(g: Rewriter, node: Node) -> Value | None:
    x, views = views_before(node.outs[0])
    ranks = [len(view.op.shape) for view in views if view.op.name == "transpose"]
    if len(ranks) < 2 and max(ranks, default=0) <= SAFE_RANK:
        return None
    start = axes_of(x.shape)
    try:
        return arranged(g, x, start, after(start, views))
    except TangledError:
        return None


COLLAPSE = stepping(
    "collapse chains of transposes", {"reshape": _collapse, "transpose": _collapse}, ("transpose",)
)
