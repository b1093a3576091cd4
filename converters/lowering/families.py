"""Groups of IR ops and JAX primitives that the lowering treats alike."""

from __future__ import annotations

from collections.abc import Mapping

from jaxcross.converters.ir import ops

# Every target's kernels accept at least this many axes.
SAFE_RANK = 4

COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge"})

ELEMENTWISE = ops.ELEMENTWISE | {
    *("cbrt", "convert_element_type", "digamma", "exp2", "integer_pow", "rem", "round"),
    *("round_to", "shift_left", "shift_right_arithmetic", "shift_right_logical", "sign"),
}

# Ops that only move elements, with the number of leading operands that are moved.
MOVES: Mapping[str, int | None] = {
    "broadcast": 1,
    "choose": 2,
    "concatenate": None,
    "pad_edges": 2,
    "reshape": 1,
    "rev": 1,
    "set_row": 2,
    "slice": 1,
    "slice_at": 1,
    "take": 1,
    "transpose": 1,
}
