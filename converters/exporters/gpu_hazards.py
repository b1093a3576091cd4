"""The hazards of GPUs: where they differ from JAX on values that no file can rule out."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jaxcross.converters.exporters.hazards import is_past_floats
from jaxcross.converters.ir.graph import INT32, Node
from jaxcross.converters.passes.hazards import Hazard
from jaxcross.converters.passes.shaders import LARGEST_ANGLE

_COPIES = frozenset({"broadcast", "concatenate", "reshape", "rev", "slice", "take", "transpose"})
_SUMS = ("add", "sub")


def _computes_on_floats(node: Node) -> bool:
    return node.op.name not in _COPIES and any(x.dtype.kind == "f" for x in node.args)


def _needs_exact_integers(node: Node) -> bool:
    """Whether large integers matter here. Rules' own sums and choices hold some, never chosen."""
    is_spare = node.op.name in _SUMS and node.source.primitive not in _SUMS
    has_integers = any(x.dtype == INT32 for x in node.args)
    return has_integers and not (is_spare or node.blocks or node.op.name == "choose")


_NAN = Hazard(
    "A GPU promises nothing of NaN, and this model expects it there. Mark missing values with a "
    "mask and a finite number, or run the model on the CPU.",
    applies=_computes_on_floats,
    on_nan=True,
)
# LiteRT's delegate refuses `x != x`, so a workaround rewrites that test and marks it.
_NAN_TESTS = Hazard(_NAN.effect, applies=lambda node: "expects_nan" in node.op.params)
_LARGE_ANGLES = Hazard(
    f"On a GPU a sine or cosine loses digits beyond {LARGEST_ANGLE:,.0f}, and the example's angles "
    "are that large. Take the angle modulo one period first.",
    applies=lambda node: node.source.primitive in ("sin", "cos"),
    reached=lambda node, x: bool((np.abs(x[np.isfinite(x)]) > LARGEST_ANGLE).any()),
)
INTEGERS_AS_FLOATS = Hazard(
    "TensorFlow.js holds integers as floats on a GPU, and the example takes them past 2^24 there. "
    "Use uint32, which is exact, or the wasm back end.",
    applies=_needs_exact_integers,
    reached=is_past_floats,
)


def on_a_gpu(on_the_cpu: Sequence[Hazard]) -> list[Hazard]:
    """A format's hazards on any GPU. One for NaN in every op replaces the CPU's for some ops."""
    others = [hazard for hazard in on_the_cpu if hazard.reached or not hazard.on_nan]
    return [*others, _NAN, _NAN_TESTS, _LARGE_ANGLES]
