"""The restrictions of older LiteRT releases."""

from __future__ import annotations

from dataclasses import replace

from jaxcross.converters.exporters.litert.target import with_state
from jaxcross.converters.exporters.litert.versions import (
    DYNAMIC_DENSE,
    INT4_DENSE,
    INT8_PRODUCT,
    RESIZED_DYNAMIC_CONVOLUTION,
    STATIC_DENSE,
    WIDE_DENSE,
)
from jaxcross.converters.litert_versions import Release
from jaxcross.converters.passes.pipeline import Pipeline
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


def restrict_pipeline(release: Release, pipeline: Pipeline) -> Pipeline:
    """Removes the kernels that came later."""
    lacking = {name for name, needed in _NEWER.items() if not release.has(*needed)}
    if not release.is_ai_edge:  # Its result has a dynamic size, for which these drop XNNPACK.
        lacking.add("max_rows")
    return pipeline.without(" ".join(lacking))


def restrict_state(release: Release, pipeline: Pipeline) -> Pipeline:
    """Adds the in-place update of a cache, if the release has it."""
    return with_state(pipeline) if release.has("DYNAMIC_UPDATE_SLICE", 1) else pipeline


def restrict_abilities(release: Release, activation_bits: int, abilities: Abilities) -> Abilities:
    """Removes the int8 and int4 kernels that a release lacks."""

    def without_matmul(kinds: frozenset[str], op: str, version: int) -> frozenset[str]:
        return kinds if release.has(op, version) else kinds - {"matmul"}

    static_dense = WIDE_DENSE if activation_bits == 16 else STATIC_DENSE
    dynamic = without_matmul(abilities.dynamic, "FULLY_CONNECTED", DYNAMIC_DENSE)
    return replace(
        abilities,
        static=without_matmul(abilities.static, "FULLY_CONNECTED", static_dense),
        dynamic=dynamic if release.has(*RESIZED_DYNAMIC_CONVOLUTION) else dynamic - {"conv2d"},
        on_levels=without_matmul(abilities.on_levels, *INT8_PRODUCT),
        int4_offset=abilities.int4_offset if release.has("FULLY_CONNECTED", INT4_DENSE) else None,
        int8_tables=release.has("CAST", 3),
    )
