"""The restrictions of older LiteRT releases."""

from __future__ import annotations

from dataclasses import replace

from jaxcross.converters.exporters.litert.target import with_state
from jaxcross.converters.exporters.litert.versions import (
    DYNAMIC_DENSE,
    INT4_DENSE,
    INT8_PRODUCT,
    STATIC_DENSE,
)
from jaxcross.converters.ir.graph import Node, Op, Value, is_static
from jaxcross.converters.litert_versions import Release
from jaxcross.converters.passes import workarounds
from jaxcross.converters.passes.pipeline import Pipeline
from jaxcross.converters.passes.rewriting import Pass, Rewriter, pass_by_op
from jaxcross.converters.quantising.abilities import Abilities

# The ops that rules can build from others, with the operator and version that each needs.
_NEWER = {
    "atan2": ("ATAN2", 1),
    "bitcast": ("BITCAST", 1),
    "gelu": ("GELU", 1),
    "grouped_conv2d": ("CONV_2D", 6),
    "rotate_left": ("RIGHT_SHIFT", 1),
    "shift_right": ("RIGHT_SHIFT", 1),
    "xor": ("BITWISE_XOR", 1),
}
_PADDING = pass_by_op(
    "pad apart where a window skips elements",
    dict.fromkeys(("conv2d", "grouped_conv2d", "depthwise_conv2d"), workarounds.same_padding_apart),
)


class _LoopResizer(Rewriter):
    """Slices the whole of each symbolic result of a loop's body, which makes its size dynamic.

    Otherwise tflite-runtime raises an error when a call has smaller sizes than the one before.
    """

    def step(self, node: Node) -> list[Value] | None:
        if node.op.name != "while" or all(is_static(y.shape) for y in node.outs):
            return None
        condition, body = node.blocks
        with self.inside([x.type for x in body.params]) as resized:
            resized.results = list(map(self._whole, self.inlined(body, resized.params)))
        return self.add_node(node.op, node.args, [condition, resized])

    def _whole(self, y: Value) -> Value:
        if is_static(y.shape):
            return y
        bounds = {"start_indices": (0,) * len(y.shape), "limit_indices": y.shape, "strides": None}
        return self.add_node(Op("slice", (y.type,), bounds), [y])[0]


_RESIZE_LOOPS = Pass("resize in each turn of a loop", lambda b: _LoopResizer().rewritten(b))


def restrict_pipeline(release: Release, pipeline: Pipeline) -> Pipeline:
    """Removes the kernels that came later, and works around older XNNPACK's SAME padding."""
    lacking = {name for name, needed in _NEWER.items() if not release.has(*needed)}
    if not release.is_ai_edge:  # Its result has a dynamic size, for which these drop XNNPACK.
        lacking.add("max_rows")
    layout = _PADDING, *pipeline.layout, *(() if release.is_ai_edge else (_RESIZE_LOOPS,))
    return replace(pipeline.without(" ".join(lacking)), layout=layout)


def restrict_state(release: Release, pipeline: Pipeline) -> Pipeline:
    """Adds the in-place update of a cache, if the release has it."""
    return with_state(pipeline) if release.has("DYNAMIC_UPDATE_SLICE", 1) else pipeline


def restrict_abilities(release: Release, abilities: Abilities) -> Abilities:
    """Removes the int8 and int4 kernels that a release lacks."""

    def without_matmul(kinds: frozenset[str], op: str, version: int) -> frozenset[str]:
        return kinds if release.has(op, version) else kinds - {"matmul"}

    return replace(
        abilities,
        static=without_matmul(abilities.static, "FULLY_CONNECTED", STATIC_DENSE),
        dynamic=without_matmul(abilities.dynamic, "FULLY_CONNECTED", DYNAMIC_DENSE),
        on_levels=without_matmul(abilities.on_levels, *INT8_PRODUCT),
        int4_offset=abilities.int4_offset if release.has("FULLY_CONNECTED", INT4_DENSE) else None,
        int8_tables=release.has("CAST", 3),
    )
