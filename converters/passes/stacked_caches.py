"""Writes in place to a cache that keeps all its layers in one array.

Such a model slices each layer out of the array, updates it, and stacks the layers again. That
becomes one update of the whole array, by the stack of the layers' new rows.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jaxcross.converters.ir.graph import (
    INT32,
    Block,
    Node,
    Op,
    Shape,
    Type,
    Value,
    is_static,
    readers,
)
from jaxcross.converters.ir.ops.arrays import slice_bounds
from jaxcross.converters.passes.matching import bare
from jaxcross.converters.passes.rewriting import Pass, Rewriter, rewrite_nodes


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, dim in enumerate(shape) if dim != 1]


def _long_sizes(shape: Shape) -> list[int]:
    return [dim for dim in shape if dim != 1]


def matching_axes(shape: Shape, other: Shape) -> dict[int, int] | None:
    """Maps each long axis to the other shape's, if the two differ only in axes of size 1."""
    if _long_sizes(shape) != _long_sizes(other):
        return None
    return dict(zip(_long_axes(shape), _long_axes(other), strict=True))


@dataclass(frozen=True)
class Box:
    """A part of one of the graph's inputs.

    Attributes:
        nodes: The slices and reshapes that lead to it.
    """

    whole: Value
    starts: Shape
    sizes: Shape
    nodes: frozenset[Node] = frozenset()


def box_of(x: Value) -> Box | None:
    """The part of an input that x is, but for axes of size 1."""
    if (node := x.made_by("slice", "reshape")) is None:
        is_input = x.node is None and x.const is None and is_static(x.shape)
        return Box(x, (0,) * len(x.shape), x.shape) if is_input else None
    box = box_of(node.args[0])
    if box is None or not is_static(x.shape):
        return None
    if node.op.name == "slice":
        begins, _, steps = slice_bounds(node.op)
        if not is_static(begins) or any(step != 1 for step in steps):
            return None
        starts, sizes = list(box.starts), list(box.sizes)
        for own, axis in (matching_axes(node.args[0].shape, box.sizes) or {}).items():
            starts[axis], sizes[axis] = starts[axis] + begins[own], x.shape[own]
        box = replace(box, starts=tuple(starts), sizes=tuple(sizes))
    fits = matching_axes(x.shape, box.sizes) is not None
    return replace(box, nodes=box.nodes | {node}) if fits else None


@dataclass(frozen=True)
class _Written:
    """A box after an update.

    Attributes:
        rows: The new elements, with as many axes as the whole input.
        starts: The vector that says where they go.
        places: For each axis of the whole that they do not span, its index in `starts`.
    """

    box: Box
    rows: Value
    starts: Value
    places: dict[int, int]


def _updated(g: Rewriter, node: Node) -> _Written | None:
    x, update, starts = node.args
    if (box := box_of(x)) is None or not is_static(update.shape):
        return None
    sizes, places = list(box.sizes), {}
    for own, axis in (matching_axes(x.shape, box.sizes) or {}).items():
        if update.shape[own] != x.shape[own]:
            sizes[axis], places[axis] = update.shape[own], own
    box = replace(box, nodes=box.nodes | {node})
    return _Written(box, g.reshape(update, tuple(sizes)), starts, places)


def _stacked(g: Rewriter, node: Node, parts: Sequence[_Written]) -> _Written | None:
    """Joins boxes that the node puts side by side as they lie in the whole, all updated alike."""
    first = parts[0]
    pairs = zip(first.box.starts, parts[-1].box.starts, strict=True)
    axis = next((axis for axis, (a, b) in enumerate(pairs) if a != b), None)
    if axis is None or axis in first.places:
        return None

    def resized(shape: Shape, size: int) -> Shape:
        return (*shape[:axis], size, *shape[axis + 1 :])

    def alike(x: _Written) -> object:
        shapes = x.box.sizes, x.rows.shape
        return x.box.whole, x.starts, x.places, *(resized(shape, 0) for shape in shapes)

    for a, b in itertools.pairwise(parts):
        end = resized(a.box.starts, a.box.starts[axis] + a.box.sizes[axis])
        if alike(a) != alike(b) or b.box.starts != end:
            return None
    total = sum(part.box.sizes[axis] for part in parts)
    sizes = resized(first.box.sizes, total)
    if (matching_axes(node.op.shape, sizes) or {}).get(node.op["dimension"]) != axis:
        return None
    joined = Type(resized(first.rows.shape, total), node.op.dtype)
    rows = g.call("concatenate", joined, *(part.rows for part in parts), dimension=axis)
    nodes = frozenset[Node]().union(*(part.box.nodes for part in parts))
    return replace(first, box=replace(first.box, sizes=sizes, nodes=nodes), rows=rows)


def _written(g: Rewriter, y: Value) -> _Written | None:
    node = bare(y).made_by("update_slice", "concatenate")
    if node is None or matching_axes(y.shape, node.op.shape) is None:
        return None
    if node.op.name == "update_slice":
        return _updated(g, node)
    parts = [part for x in node.args if (part := _written(g, x))]
    return _stacked(g, node, parts) if len(parts) == len(node.args) else None


def _write_once(g: Rewriter, node: Node) -> Value | None:
    """Replaces the stacking of updated layers by one update of the array that they came from.

    The update is marked `read_as_updated` if nothing reads that array but by way of the layers'
    own updates. No reader can then tell whether the new rows have already been written to it.
    """
    found = _written(g, node.outs[0])
    if found is None or not found.box.sizes == found.box.whole.shape == node.op.shape:
        return None
    known = Counter(each.args[0] for each in found.box.nodes)
    is_private = all(g.readers[x] == count for x, count in known.items())
    count = found.starts.shape[0]
    choices = g.pad(found.starts, [(0, 1)])
    places = [found.places.get(axis, count) for axis in range(len(node.op.shape))]
    update = Op("update_slice", node.op.outs, {"read_as_updated": is_private})
    starts = g.take(choices, g.constant(places, INT32))
    return g.add_node(update, [found.box.whole, found.rows, starts])[0]


def _restacked(block: Block) -> Block:
    used = readers(block)
    stacks = (y for y in block.results if bare(y).made_by("concatenate") and used[y] == 1)
    return rewrite_nodes(block, {y.node for y in stacks if y.node}, _write_once)


RESTACKED = Pass("write a stacked cache in place", _restacked)
