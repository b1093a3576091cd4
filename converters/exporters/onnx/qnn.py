"""Workarounds that keep a graph on Qualcomm's NPU, and correct, in onnxruntime-qnn 2.7."""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from jaxcross.converters.exporters.onnx.target import FLOAT, FLOATS, INTS
from jaxcross.converters.ir.graph import (
    FLOAT32,
    INT32,
    Block,
    Node,
    Op,
    Type,
    Value,
    readers,
    values_read,
)
from jaxcross.converters.ir.loops import scan_op
from jaxcross.converters.ir.ops import ELEMENTWISE
from jaxcross.converters.ir.ops.arrays import slice_bounds
from jaxcross.converters.lowering.families import MOVES, SAFE_RANK
from jaxcross.converters.passes import (
    closing,
    linear,
    mask_fills,
    shaders,
    tidying,
    weights,
    workarounds,
)
from jaxcross.converters.passes.empty_arrays import UNREAD_EMPTY_INPUTS
from jaxcross.converters.passes.hazards import Hazard
from jaxcross.converters.passes.legalising import legalise
from jaxcross.converters.passes.pipeline import Pipeline
from jaxcross.converters.passes.rewriting import Pass, Rewriter, marking, pass_by_op, rewrite_nodes
from jaxcross.converters.quantising.abilities import Abilities

_CPU_RANK = 7  # The NPU takes no op with this many axes.
_MOST_UNROLLED = 4096  # Nodes, which an LSTM has at about 200 steps. The NPU runs no loop.
_LOWEST_EXPONENT = -30.0  # The NPU's Exp gives huge numbers below about -90.
_GELU_LIMIT = 8.0  # Its Gelu does so beyond about 15, either way.
# The rules of these primitives hold a number's bits in floats.
_ON_BITS = (
    "bitcast_convert_type",
    "nextafter",
    "reduce_precision",
    "sort",
    "top_k",
    "approx_top_k",
)
_ON_LEVELS = ("static_layer", "on_levels", "clamp_levels")
_VIEWS = ("reshape", "transpose")
_LOWEST = float(np.finfo(np.float16).min)

_Range = tuple[float, float]
_WHOLE: _Range = -(2**31), 2**31 - 1
_UNKNOWN: _Range = -math.inf, math.inf
_ORDINARY: _Range = -(2**30), 2**30  # An int32 input, such as a token or a position.
_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "small_mul": operator.mul,
    "max": max,
    "min": min,
}

LOSES_NAN = Hazard(
    "The NPU promises nothing of NaN, and this model expects it there. Mark missing values with a "
    "mask and a finite number, or run the model on the CPU.",
    applies=lambda node: node.op.name not in MOVES and any(x.dtype == FLOAT32 for x in node.args),
    on_nan=True,
)


def _exp(g: Rewriter, node: Node) -> Value:
    return g.each("exp", g.each("max", *node.args, _LOWEST_EXPONENT))


def _gelu(g: Rewriter, node: Node) -> Value:
    """Applies the kernel within its limits, and adds what lies above them."""
    (x,) = node.args
    (near,) = g.apply(node.op, [g.each("min", g.each("max", x, -_GELU_LIMIT), _GELU_LIMIT)])
    return g.each("add", near, g.each("relu", g.each("sub", x, _GELU_LIMIT)))


def _relu6(g: Rewriter, node: Node) -> Value:
    """Avoids Clip, which the NPU gets wrong between conversions of 16 bits."""
    return g.each("min", g.each("relu", *node.args), 6)


def _norm(g: Rewriter, node: Node) -> Value | None:
    """Keeps a norm apart from arithmetic that broadcasts, which the NPU would fuse wrongly."""
    x, *rest = node.args
    before = workarounds.maker(x)
    if not (before and before.op.name in ELEMENTWISE and len({y.shape for y in before.args}) > 1):
        return None
    return g.apply(node.op, [g.each("max", x, _LOWEST), *rest])[0]


def _slice(g: Rewriter, node: Node) -> Value | None:
    """Gathers integers where a slice has steps, which the NPU may fail to compile."""
    (x,), (starts, limits, steps) = node.args, slice_bounds(node.op)
    if x.dtype == FLOAT32 or max(steps) == 1:
        return None
    for axis, places in enumerate(map(np.arange, starts, limits, steps)):
        x = x if places.size == x.shape[axis] else g.take(x, g.constant(places, INT32), axis)
    return x


def _cast(g: Rewriter, node: Node) -> Value | None:
    """Widens narrow integers as a vector, since the NPU cannot compile that with five axes."""
    (x,) = node.args
    if x.dtype.kind not in "iu" or x.dtype.itemsize >= 4 or len(x.shape) <= SAFE_RANK:
        return None
    (y,) = g.add_node(node.op.changed((x.size,)), [g.reshape(x, (x.size,))])
    return g.reshape(y, node.op.shape)


def _broadcast(g: Rewriter, node: Node) -> Value | None:
    """Broadcasts integers with fewer than five axes, for the same reason."""
    return None if node.op.dtype == FLOAT32 else workarounds.broadcast_by_axis(g, node)


def _avg_pool(g: Rewriter, node: Node) -> Value | None:
    """Keeps an average pool apart from its padding, with which the NPU's may give zeros."""
    op, (x, *_) = node.op, node.args
    if op["layer"] != "avg_pool" or not (np.any(op["padding"]) or x.made_by("pad_edges")):
        return None
    x = g.each("max", g.pad(x, ((0, 0), (0, 0), *op["padding"])), _LOWEST)
    return g.add_node(op.changed(padding=((0, 0),) * len(op["window"])), [x])[0]


_AFTER_LAYOUT = {"broadcast": _broadcast, "cast": _cast, "channels_first": _avg_pool}
_WORKAROUNDS = {
    "slice": _slice,
    "layer_norm": _norm,
    "rms_norm": _norm,
    "exp": _exp,
    "gelu": _gelu,
    "round_by_cast": lambda g, node: node.args[0],  # The NPU's own rounding stands in for it.
    "slice_at": shaders.sliced_by_index,
}


def _work_around(pipeline: Pipeline, block: Block) -> Block:
    """Runs the workarounds. The provider fails on a ConvTranspose whose kernel is not its own."""
    uses = weights.weight_readers(block)
    kernels = (node.args[1] for node in block.walk() if node.op.name == "conv2d_transpose")
    if any(uses[weights.stored(kernel)] != 1 for kernel in kernels):
        block = legalise(pipeline.without("conv2d_transpose").target).run(block)
    return pass_by_op("", _WORKAROUNDS).run(block)


def _range_of(node: Node, given: list[_Range]) -> _Range:
    """Bounds the integers that a node would give if nothing overflowed, from its operands'."""
    name, op = node.op.name, node.op
    if name in MOVES or name in ("reduce_max", "reduce_min"):
        lows, highs = zip(*given[: MOVES.get(name)], strict=True)
        return min(lows), max(highs)
    if name in ("reduce_sum", "cumsum"):
        count = math.prod(node.args[0].shape[a] for a in op.params.get("axes", ()) or [op["axis"]])
        return count * min(given[0][0], 0), count * max(given[0][1], 0)
    if name in ("first_largest", "largest_indices", "range"):
        return 0, max((*(node.args or node.outs)[0].shape, 0))
    if name == "cast":
        return _ORDINARY if node.args[0].dtype.kind == "f" else given[0]
    if name not in _ARITHMETIC:
        return _UNKNOWN
    ends = [_ARITHMETIC[name](x, y) for x in given[0] for y in given[1]]
    return min(ends), max(ends)


def _inexact_on_npu(block: Block) -> Iterator[Node]:
    """Yields the nodes that the NPU may get wrong.

    Its integers saturate where JAX's wrap round, and it divides and sums them as floats.
    """
    ranges: dict[Value, _Range] = dict.fromkeys(block.params, _ORDINARY)

    def known(x: Value) -> _Range:
        if x.const is not None and x.size:
            return float(x.const.min()), float(x.const.max())
        if x.dtype.itemsize < 4:
            return (0, 1) if x.dtype == bool else (-(2**15), 2**16)
        return (0, 2**32) if x.dtype.kind == "u" else ranges.get(x, _WHOLE)

    for node in (each for each in block.walk() if not each.blocks):
        if node.op.dtype.kind in "iu":
            low, high = _range_of(node, list(map(known, node.args)))
            limit = shaders.EXACT_IN_FLOAT if node.op.name in ("reduce_sum", "cumsum") else 2**31
            lowest = 0 if node.op.dtype == np.uint32 else -limit
            if lowest <= low and high < limit:
                ranges[node.outs[0]] = low, high
            else:
                yield node
        elif node.source.primitive in _ON_BITS:
            yield node


def _on_the_cpu(g: Rewriter, node: Node) -> Value | None:
    """Gives an op so many axes that the NPU leaves it to the CPU."""
    op, (x, *rest) = node.op, node.args
    more = _CPU_RANK - len(op.shape if op.name in ELEMENTWISE else x.shape)

    def wider(value: Value) -> Value:
        return g.reshape(value, (1,) * (_CPU_RANK - len(value.shape)) + value.shape)

    if op.name in ELEMENTWISE:
        params, rest = {}, list(map(wider, rest))
    elif "axes" in op.params:
        params = {"axes": tuple(axis + more for axis in op["axes"])}
    elif op.name in ("cumsum", "take"):
        params = {"axis": op["axis"] + more}
    else:
        return None
    (y,) = g.add_node(op.changed((1,) * more + op.shape, **params), [wider(x), *rest])
    return g.reshape(y, op.shape)


def _keep_exact(block: Block) -> Block:
    return tidying.PRUNE.run(rewrite_nodes(block, set(_inexact_on_npu(block)), _on_the_cpu))


def _copy_shared_inputs(block: Block) -> Block:
    """Has a float input that several ops read pass through one.

    The provider leaves an input's QuantizeLinear to the CPU, and then fails on its other readers.
    """
    counts, moves = (
        readers(block),
        {n.args[0]: n.outs[0] for n in block.nodes if n.op.name in _VIEWS},
    )

    def is_shared(x: Value) -> bool:
        return counts[x] > 1 or (x in moves and is_shared(moves[x]))

    shared = {x for x in block.params if x.dtype == FLOAT32 and is_shared(x)}
    return _InputCopier(shared).rewritten(block) if shared else block


def _beside_levels(block: Block) -> Block:
    """Runs the workarounds for float ops in a graph that also has integer ones.

    The provider may fail on a float layer with a bias where levels follow it.
    """
    if all(node.op.name != "quantise" for node in block.nodes):
        return block
    return pass_by_op("", {"matmul": linear.bias_apart}).run(_copy_shared_inputs(block))


class _InputCopier(Rewriter):
    def __init__(self, shared: set[Value]) -> None:
        super().__init__()
        self._shared = shared

    def read(self, old: Value) -> Value:
        x = super().read(old)
        if old not in self._shared:
            return x
        return self.shared(Op("max", (x.type,)), [x, self.constant(_LOWEST, FLOAT32)])[0]


def _own_operand(node: Node) -> int | None:
    """The place of the operand that the provider would spoil for its other readers, if any.

    It transposes weights of [inputs, outputs] under their own name, and takes a table of int8 for
    plain integers.
    """
    if node.op.name == "matmul" and not node.op["transpose_b"]:
        return 1
    return 0 if node.op.name == "take" and node.args[0].dtype == np.int8 else None


def _untie_weights(block: Block) -> Block:
    """Has such an op read a copy of tied weights, which ONNX Runtime makes as it loads the file."""
    places = {node: at for node in block.nodes if (at := _own_operand(node)) is not None}
    read = {node: node.args[at] for node, at in places.items()}
    others = readers(block) - Counter(read.values())
    tied = [n for n, x in read.items() if others[x] and values_read([x]).isdisjoint(block.params)]

    def with_copy(g: Rewriter, node: Node) -> Value:
        args, at = list(node.args), places[g.original]
        (args[at],) = g.add_node(Op("concatenate", (args[at].type,), {"dimension": 0}), [args[at]])
        return g.add_node(node.op, args)[0]

    return rewrite_nodes(block, tied, with_copy)


def _unfused(g: Rewriter, node: Node) -> Value:
    """Keeps a tanh or sigmoid out of the layer before it, in which the NPU's is 1% off."""
    return g.add_node(node.op, [g.each("max", *node.args, _LOWEST)])[0]


def _softmax(g: Rewriter, node: Node) -> Value:
    (x,) = node.args
    rows, last = Type((*x.shape[:-1], 1), x.dtype), (len(x.shape) - 1,)
    below = g.each("sub", x, g.call("reduce_max", rows, x, axes=last))
    terms = g.each("exp", g.each("max", below, _LOWEST_EXPONENT))
    return g.each("div", terms, g.call("reduce_sum", rows, terms, axes=last))


def _exact_probabilities(block: Block) -> Block:
    """Spells out a softmax that gives an output, since the NPU's loses two more bits."""
    makers = map(workarounds.maker, block.results)
    return rewrite_nodes(block, {n for n in makers if n and n.op.name == "softmax"}, _softmax)


def _wide_reshape(g: Rewriter, node: Node) -> Value | None:
    """Keeps a reshape to five axes or more out of the product before it, or the NPU crashes."""
    is_wide = len(node.op.shape) > SAFE_RANK and node.op.dtype == FLOAT32
    return _unfused(g, node) if is_wide and node.args[0].made_by("matmul") else None


def _unpinned(block: Block) -> Block:
    """Keeps each DequantizeLinear as it is, since the NPU has no Cast of 16-bit levels.

    In a graph with loops or branches they stay pinned, or ONNX Runtime would abort.
    """
    if any(node.blocks for node in block.nodes):
        return block
    return pass_by_op("", {"dequantise": marking(pinned=False)}).run(block)


class _LoopWrapper(Rewriter):
    """Puts each outermost loop or branch in a scan of one step, which is passed all that it reads.

    The provider overlooks what a body captures. It then groups ops from before and after the body,
    and ONNX Runtime leaves the whole model to the CPU. The provider also takes no op whose shape is
    not known, so the results are reshaped to their own.
    """

    def rewritten(self, old: Block) -> Block:
        self._outermost = {node for node in old.nodes if node.blocks}
        return super().rewritten(old) if self._outermost else old

    def step(self, node: Node) -> list[Value] | None:
        if self.original not in self._outermost:
            return None
        read = closing.free_values([Block(nodes=[node])])
        with self.inside([*(x.type for x in read), Type((), INT32)]) as body:
            outs = self.inlined(Block(read, [node], list(node.outs)), body.params[:-1])
            body.results = [*body.params[:-1], *(self.reshape(y, (y.size,)) for y in outs)]
        operands = [*read, self.dense([0], INT32)]
        rows = self.add_node(scan_op(body, len(read), 1), operands, [body])[len(read) :]
        pairs = zip(rows, node.outs, strict=True)
        return [self.add_node(Op("reshape", (y.type,)), [row])[0] for row, y in pairs]


_FINAL = (
    Pass("pass loops all that they read", lambda block: _LoopWrapper().rewritten(block)),
    Pass("untie weights", _untie_weights),
    pass_by_op("keep curves out of layers", dict.fromkeys(("tanh", "logistic"), _unfused)),
    Pass("spell out a last softmax", _exact_probabilities),
    pass_by_op("keep wide reshapes out of layers", {"reshape": _wide_reshape}),
    Pass("unpin conversions", _unpinned),
    Pass("keep floats apart from levels", _beside_levels),
    pass_by_op("spell in QDQ form", dict.fromkeys(_ON_LEVELS, marking(only_qdq=True))),
)


def restrict_pipeline(usual: Pipeline) -> Pipeline:
    """Swaps the CPU's workarounds for the NPU's, and builds the ops that it lacks from others."""
    usual = usual.without("gru lstm attention rotary pow neg eq ne sum_rows max_rows").having(
        "round_by_cast", FLOAT
    )
    usual = usual.having("eq ne", INTS | FLOATS).having("neg sum_rows max_rows", FLOAT)
    return replace(
        usual,
        # The NPU crashes on some ops with five axes.
        target=replace(usual.target, max_rank=SAFE_RANK, unrolls=_MOST_UNROLLED),
        first=(*usual.first, UNREAD_EMPTY_INPUTS, mask_fills.HALF_MASKS),
        workarounds=Pass("work around Qualcomm's NPU", functools.partial(_work_around, usual)),
        layout=(
            *usual.layout,
            pass_by_op("clip without Clip", {"relu6": _relu6}),
            pass_by_op("shape pools and integers for the NPU", _AFTER_LAYOUT),
            Pass("keep exact arithmetic on the CPU", _keep_exact),
        ),
        tunings=(),
        final=_FINAL,
    )


def restrict_abilities(usual: Abilities) -> Abilities:
    """Leaves only static layers, which take and give levels, with weights as the NPU has them."""
    return replace(
        usual, dynamic=frozenset(), int4_offset=None, float_dense=False, outputs_first=True
    )
