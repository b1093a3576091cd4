"""Finds the activations whose tiny values reach an output. Fast kernels lose their digits."""

from __future__ import annotations

import math

from jaxcross.converters.ir.graph import Block, Node, Value, is_static, live_nodes, readers
from jaxcross.converters.ir.ops.layers import CONVOLUTIONS, LINEAR
from jaxcross.converters.passes.rewriting import Pass, Rewriter, rewrite_nodes

# These ops add each value to many others, whose rounding hides a small absolute error.
_HIDE_ERRORS = frozenset({*LINEAR, "layer_norm", "rms_norm", "attention", "softmax"})
# These ops pass such an error on unchanged. A quotient or a logarithm would magnify it.
_PASS_ERRORS = frozenset(
    {"reshape", "transpose", "slice", "concatenate", "pad_edges", "take", "broadcast", "rev"}
    | {"add", "sub", "mul", "mean", "max_pool", "avg_pool", "reduce_window_mean"}
)

_FEW_UNITS = 2048  # ONNX Runtime's Elu is the slower spelling for more.
_ORDINARY_BIAS = 1 / 32


def _exposed(block: Block) -> set[Value]:
    """The values in which a small absolute error could show: those that go beyond layers."""
    exposed, live = set(block.results), live_nodes(block.results)
    exposed.update(y for node in block.walk() for inner in node.blocks for y in inner.results)
    for node in reversed([node for node in block.walk() if node in live]):
        name = node.op.name
        if name not in _HIDE_ERRORS and (name not in _PASS_ERRORS or node.outs[0] in exposed):
            exposed.update(node.args)
    return exposed


def gates_into_convolutions(block: Block) -> set[Node]:
    """The `logistic` nodes of the SiLUs that go into a convolution, and into nothing but layers."""
    exposed, convolved, reads = _exposed(block), set[Value](), readers(block)
    for node in reversed(list(block.walk())):
        if node.op.name in CONVOLUTIONS or (
            node.op.name in _PASS_ERRORS and node.outs[0] in convolved
        ):
            convolved.update(node.args)
    return {
        gate
        for node in block.walk()
        if node.op.name == "mul" and node.outs[0] in convolved and node.outs[0] not in exposed
        for x, y in (node.args, node.args[::-1])
        if (gate := y.made_by("logistic")) and gate.args[0] is x and reads[y] == 1
    }


def elus_between_layers(block: Block) -> set[Node]:
    """The small `elu` nodes that go into nothing but layers, and whose units are not all tiny.

    That is known only if they follow a dense layer with a bias of ordinary size.
    """
    elus = [node for node in block.walk() if node.op.name == "elu" and is_static(node.op.shape)]
    exposed = _exposed(block) if elus else set()
    return {
        node
        for node in elus
        if node.outs[0].size <= _FEW_UNITS and node.outs[0] not in exposed
        if (layer := node.args[0].made_by("matmul"))
        if any(b.const is not None and abs(b.const).mean() > _ORDINARY_BIAS for b in layer.args[2:])
    }


def _by_erfc(g: Rewriter, node: Node) -> Value:
    (x,) = node.args
    return g.each("mul", g.each("mul", x, 0.5), g.each("erfc", g.each("mul", x, -math.sqrt(0.5))))


def _exact_gelus(block: Block) -> Block:
    """Decomposes each exposed GELU with erfc, as JAX does. Runtimes' `1 + erf` is 0 below -5.6."""
    gelus = [node for node in block.walk() if node.op.params.get("by_erfc")]
    exposed = _exposed(block) if gelus else set()
    return rewrite_nodes(block, {node for node in gelus if node.outs[0] in exposed}, _by_erfc)


GELUS = Pass("spell out each GELU whose tail shows", _exact_gelus)
