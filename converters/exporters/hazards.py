"""The hazards of CPU runtimes: where they differ from JAX on values that no file can rule out."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from jaxcross.converters.ir.graph import Array, Node
from jaxcross.converters.passes.hazards import Hazard
from jaxcross.converters.passes.shaders import EXACT_IN_FLOAT


def lost_nan(runtime: str, ops: Collection[str]) -> Hazard:
    """The hazard that a runtime loses NaN in these ops, where a file does not guard them."""
    return Hazard(
        f"{runtime} can turn NaN into a number there, and this model expects NaN. Replace missing "
        "values before that line, or export a float file from an example that holds a NaN.",
        ops,
        lambda node: node.op.dtype.kind == "f",
        on_nan=True,
    )


def _has_negative_nan(node: Node, x: Array) -> bool:
    return x.dtype.kind == "f" and bool((np.isnan(x) & np.signbit(x)).any())


def _is_integer_arithmetic(node: Node) -> bool:
    """Whether the op is on integers. A division by a power of two is written exactly instead."""
    divisor = node.args[1].const if node.op.name == "floor_div" else None
    by_halves = divisor is not None and bool(((divisor > 0) & (divisor & divisor - 1 == 0)).all())
    return node.op.dtype.kind == "i" and not by_halves


def is_past_floats(node: Node, x: Array) -> bool:
    """Whether an array holds integers that float32 does not."""
    return x.dtype.kind == "i" and bool((np.abs(x.astype(float)) > EXACT_IN_FLOAT).any())


def _order_shows(node: Node) -> bool:
    return not (node.op.params.get("any_order") or node.source.primitive.startswith("scatter"))


def _has_ties(node: Node, x: Array) -> bool:
    """Whether equal keys are among those that are chosen, or at their edge."""
    count = node.op.shape[1]
    chosen = np.sort(x, 1)[:, -count - 1 :] if isinstance(count, int) else np.sort(x, 1)
    return bool((chosen[:, 1:] == chosen[:, :-1]).any())


NAN_SIGN = Hazard(
    "The file ranks every NaN first, where JAX ranks a NaN with its sign bit set last. Replace "
    "NaN before that line, such as by minus infinity.",
    applies=lambda node: node.source.primitive in ("top_k", "approx_top_k"),
    on_nan=True,
    reached=_has_negative_nan,
)

LARGE_ANGLES = Hazard(
    "LiteRT loses digits of a sine or cosine beyond 1e6, and the example's angles are that large. "
    "Take the angle modulo one period first.",
    ("sin", "cos"),
    reached=lambda node, x: bool((np.abs(x[np.isfinite(x)]) > 1e6).any()),
)

OPENVINO = (
    Hazard(
        "OpenVINO computes that in float32, and the example brings it integers past 2^24. Keep "
        "them smaller, or run the file in ONNX Runtime.",
        ("floor_div", "reduce_sum", "reduce_max", "reduce_min", "matmul"),
        _is_integer_arithmetic,
        reached=is_past_floats,
    ),
    Hazard(
        "OpenVINO may put equal elements in another order, and the example has some there. Make "
        "the keys distinct, or run the file in ONNX Runtime.",
        ("largest_indices",),
        _order_shows,
        reached=_has_ties,
    ),
)
