"""Recognises the fake quantisation that a model was trained with, however it is written.

A chain of element-wise ops on one array and some scalars is a function of one number. It is run
on a sweep of numbers, and if it is a staircase of at most 256 even steps, it becomes a `snap`.
Weights need no pattern: once folded, `rounding.own_grid` sees that they lie on a grid.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from jaxcross.converters.ir.graph import FLOAT32, Array, Node, Value
from jaxcross.converters.ir.interpreter import compute
from jaxcross.converters.ir.ops import ELEMENTWISE
from jaxcross.converters.ir.ops.layers import LINEAR
from jaxcross.converters.passes import matching
from jaxcross.converters.passes.axes import views_before
from jaxcross.converters.passes.pipeline import Pipeline
from jaxcross.converters.passes.rewriting import Rewriter, pass_by_op
from jaxcross.converters.quantising.prequantised import WIDEN

_LONGEST_CHAIN = 64
_ROUNDINGS = ("round_even", "floor")


def for_trained_models(pipeline: Pipeline) -> Pipeline:
    """Extends a pipeline to leave plain float layers, with a `snap` for each fake quantisation."""
    having = pipeline.having("snap", frozenset({FLOAT32})).target
    target = replace(having, multiplies_bytes_as_floats=True)
    return replace(pipeline, target=target, first=(*pipeline.first, WIDEN, SNAPS, GAINS))


def _chains(y: Value) -> Iterator[tuple[Value, list[Node]]]:
    """Yields each value of which y is an element-wise function, with the nodes between them."""
    open_ends, nodes = {y}, list[Node]()
    while len(nodes) < _LONGEST_CHAIN:
        last = max(open_ends, key=lambda x: x.serial)
        if not (node := last.made_by(*ELEMENTWISE)):
            return
        nodes.insert(0, node)
        open_ends = open_ends - {last} | {x for x in node.args if x.scalar is None}
        if not open_ends or any(x.shape != y.shape for x in open_ends):
            return
        if len(open_ends) == 1 and (root := next(iter(open_ends))).dtype == FLOAT32:
            yield root, list(nodes)


def _function(root: Value, nodes: list[Node]) -> Callable[[Array], Array]:
    def run(points: Array) -> Array:
        arrays = {root: points.astype(FLOAT32)}
        for node in nodes:
            args = [arrays[x] if x in arrays else np.asarray(x.scalar) for x in node.args]
            (arrays[node.outs[0]],) = compute(node.op.changed(points.shape), args)
        return arrays[nodes[-1].outs[0]].astype(np.float64)

    return run


def _staircase(f: Callable[[Array], Array]) -> tuple[float, float, tuple[int, int]] | None:
    """If f is a staircase of even steps: their width and height, and its end levels."""
    points = np.geomspace(1e-9, 1e6, 600)
    values = f(points)
    if not (risen := np.flatnonzero(values)).size or risen[0] == 0 or not values[risen[0]] > 0:
        return None
    reach = 600 * points[risen[0]]
    bottom, top = f(np.array([-reach, reach]))
    low, high = np.rint(np.nan_to_num([bottom, top]) / values[risen[0]]).clip(-999, 999).astype(int)
    if not (low <= 0 < high and 2 <= high - low <= 255):
        return None
    height, start, stop = top / high, 0.0, reach
    for _ in range(4):  # The last step is half a width before the last level.
        points = np.linspace(start, stop, 200)
        index = max(1, int(np.argmax(f(points) > top - height / 2)))
        start, stop = points[index - 1 : index + 1]
    width = stop / (high - 0.5)
    width, height = (height, height) if abs(width / height - 1) < 1e-4 else (width, height)
    levels = np.arange(low - 40, high + 40)[:, None] + np.array([-0.48, -0.2, 0, 0.2, 0.48])
    found = f(levels.ravel() * width) / height
    fits = np.allclose(found, np.clip(np.rint(levels.ravel()), low, high), rtol=0, atol=1e-3)
    return (width, height, (int(low), int(high))) if fits else None


def _snap(g: Rewriter, node: Node) -> Value | None:
    """Replaces a chain of element-wise ops that is a staircase by a `snap` and a gain."""
    if node.op.dtype != FLOAT32:
        return None
    for root, nodes in reversed(list(_chains(g.original.outs[0]))):
        if not any(each.op.name in _ROUNDINGS for each in nodes):
            return None
        if stairs := _staircase(_function(root, nodes)):
            width, height, ends = stairs
            y = g.call("snap", root.type, g.read(root), scale=float(np.float32(width)), ends=ends)
            return g.each("mul", y, height / width)
    return None


def _gain(g: Rewriter, node: Node) -> Value | None:
    """Moves the gain after a `snap` into the next layer's weights, so the layer reads the grid."""
    x, weights, *bias = node.args
    x, views = views_before(x, "pad_edges")
    if any(view.op.name == "pad_edges" and view.args[1].scalar != 0 for view in views):
        return None
    found = matching.beside(x, "mul")
    if not (found and found[0].made_by("snap")) or weights.const is None:
        return None
    x = found[0]
    for view in views:
        (x,) = g.apply(view.op, [x, *view.args[1:]])
    return g.apply(node.op, [x, g.each("mul", weights, found[1]), *bias])[0]


SNAPS = pass_by_op("recognise rounding to a grid", dict.fromkeys(ELEMENTWISE, _snap), _ROUNDINGS)
GAINS = pass_by_op("move gains into weights", dict.fromkeys(LINEAR, _gain), ("snap",))
