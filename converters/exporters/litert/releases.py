"""The restrictions of older LiteRT releases."""

from __future__ import annotations

from dataclasses import replace

from jaxcross.converters.exporters.litert.versions import DYNAMIC_DENSE, INT4_DENSE, STATIC_DENSE
from jaxcross.converters.litert_versions import Release
from jaxcross.converters.passes import workarounds
from jaxcross.converters.passes.pipeline import Pipeline
from jaxcross.converters.passes.rewriting import pass_by_op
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


def restrict_pipeline(release: Release, pipeline: Pipeline) -> Pipeline:
    """Removes the kernels that came later, and works around older XNNPACK's SAME padding."""
    lacking = {name for name, needed in _NEWER.items() if not release.has(*needed)}
    if not release.is_ai_edge:  # Its result has a dynamic size, for which these drop XNNPACK.
        lacking.add("max_rows")
    return replace(pipeline.without(" ".join(lacking)), layout=(_PADDING, *pipeline.layout))


def restrict_abilities(release: Release, abilities: Abilities) -> Abilities:
    """Removes the int8 and int4 dense kernels that a release lacks."""

    def without_dense(layers: frozenset[str], version: int) -> frozenset[str]:
        return layers if release.has("FULLY_CONNECTED", version) else layers - {"matmul"}

    return replace(
        abilities,
        static=without_dense(abilities.static, STATIC_DENSE),
        dynamic=without_dense(abilities.dynamic, DYNAMIC_DENSE),
        int4_offset=abilities.int4_offset if release.has("FULLY_CONNECTED", INT4_DENSE) else None,
    )
