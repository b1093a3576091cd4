"""The ops that LiteRT for Microcontrollers has, and the writing of its files."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxcross.converters.exporters.format import FileContents
from jaxcross.converters.exporters.litert import file, target, write
from jaxcross.converters.exporters.litert.target import ALL, BOOL, FLOAT, INT
from jaxcross.converters.ir.graph import FLOAT32, INT32, Block, Node, Value
from jaxcross.converters.ir.interpreter import compute
from jaxcross.converters.loaders.litert_micro import MODEL_FILE, files_of
from jaxcross.converters.lowering.target import dtypes, table
from jaxcross.converters.passes import rectifiers, shaders, tidying, workarounds
from jaxcross.converters.passes.empty_arrays import refusing_empty
from jaxcross.converters.passes.infinities import INFINITIES
from jaxcross.converters.passes.legalising import legalise
from jaxcross.converters.passes.pipeline import Pipeline
from jaxcross.converters.passes.rewriting import Pass, Rewriter, marking, pass_by_op
from jaxcross.converters.quantising.abilities import Abilities

_MOST_JOINED = 10  # The operands that CONCATENATION takes.
_ARCTANGENT = [(-1) ** n / (2 * n + 1) for n in range(6)]

_KERNELS = table(
    ("broadcast reshape concatenate slice slice_at cast rev", ALL),
    ("and or not reduce_and", BOOL),
    ("dim_as_value small_mul", INT),
    ("add sub mul max min eq ne lt le gt ge pad_edges update_slice", INT | FLOAT),
    ("transpose take choose neg floor_mod reduce_sum reduce_max reduce_min cumsum", FLOAT),
    ("div abs square sqrt rsqrt exp log logistic sin cos tanh floor ceil round_even", FLOAT),
    ("matmul conv2d grouped_conv2d depthwise_conv2d conv2d_transpose first_largest", FLOAT),
    ("max_pool avg_pool mean softmax relu relu6 leaky_relu elu", FLOAT),
    # The steps below build these from the others.
    ("reduce_or", BOOL),
    ("range floor_div", INT),
    ("atan", FLOAT),
)


def _reduce_or(g: Rewriter, node: Node) -> Value:
    unset = g.each("not", *node.args)
    return g.each("not", g.call("reduce_and", node.op.outs[0], unset, **node.op.params))


def _floor_div(g: Rewriter, node: Node) -> Value:
    """Rounds down the quotient of DIV, which rounds towards zero."""
    x, y = node.args
    (quotient,) = g.add_node(node.op.changed(by_div=True), node.args)
    rest = g.each("sub", x, g.each("small_mul", quotient, y))
    too_high = g.each("lt", g.each("small_mul", rest, g.each("max", g.each("min", y, 1), -1)), 0)
    return g.each("sub", quotient, g.each("cast", too_high, dtype=INT32))


def _atan(g: Rewriter, node: Node) -> Value:
    """Sums the arctangent's series for an angle that is halved three times."""
    x = g.each("max", g.each("min", *node.args, 1e18), -1e18)
    for _ in range(3):
        x = g.each(
            "div", x, g.each("add", g.each("sqrt", g.each("add", g.each("mul", x, x), 1)), 1)
        )
    y = g.each("mul", g.each("mul", x, 8), shaders.polynomial(g, g.each("mul", x, x), _ARCTANGENT))
    return g.each("choose", y, math.nan, g.each("eq", *node.args, *node.args))


def _concatenate(g: Rewriter, node: Node) -> Value | None:
    """Joins many arrays in groups."""
    axis, parts = node.op["dimension"], list(node.args)
    while len(parts) > _MOST_JOINED:
        group, shape = parts[:_MOST_JOINED], list(node.op.shape)
        shape[axis] = sum(x.shape[axis] for x in group)
        parts[:_MOST_JOINED] = g.add_node(node.op.changed(tuple(shape)), group)
    return g.add_node(node.op, parts)[0]


def _unpacked(g: Rewriter, node: Node) -> Value:
    """Stores weights in float32, since Micro's DEQUANTIZE takes no float16 and only one scale."""
    return g.dense(compute(node.op, [np.asarray(x.const) for x in node.args])[0], FLOAT32)


_WORKAROUNDS = {
    **{op: target.WORKAROUNDS[op] for op in ("max", "min", "rev", "reduce_max", "reduce_min")},
    "atan": _atan,
    "broadcast": workarounds.broadcast_by_axis,
    "floor_div": _floor_div,
    "range": lambda g, node: g.dense(np.arange(node.op.shape[0]), INT32),
    "reduce_or": _reduce_or,
}
_SPELLINGS = {"broadcast": marking(gathers=False), "concatenate": _concatenate}


def restrict_pipeline(usual: Pipeline) -> Pipeline:
    """Leaves only Micro's kernels, and none of the tunings that trade memory for time."""
    own = replace(usual.target, kernels=_KERNELS, interface=dtypes("int8 int16"), pairs=True)
    own = replace(own, name="litert@micro")
    steps = pass_by_op("", _WORKAROUNDS)

    def work_around(block: Block) -> Block:
        """Legalises again, since earlier passes may have moved a transpose to integers."""
        return steps.run(INFINITIES.run(legalise(own).run(block)))

    return replace(
        usual,
        target=own,
        first=(refusing_empty("LiteRT for Microcontrollers", inputs=True), *usual.first),
        workarounds=Pass("work around LiteRT for Microcontrollers", work_around),
        layout=(*usual.layout, pass_by_op("spell for Micro", _SPELLINGS), tidying.PRUNE),
        tunings=(rectifiers.RECTIFIERS,),
        final=(pass_by_op("store weights unpacked", {"unpack": _unpacked}),),
    )


def restrict_abilities(usual: Abilities) -> Abilities:
    """Leaves only static layers: Micro has no kernel that mixes floats with integer weights."""
    return replace(usual, dynamic=frozenset(), int4_offset=None, unpacks=False)


def write_files(contents: FileContents, folder: Path) -> None:
    """Writes a file for each entry point, without the copies that LiteRT's interpreter needs."""
    layout = contents.layout
    for name, model in contents.models.items():
        metadata = layout.to_json() if layout else write.metadata_of(model)
        tables, buffers = write.built({name: model}, metadata, False)
        file.save(tables, buffers, folder / (files_of(layout)[name] if layout else MODEL_FILE))
