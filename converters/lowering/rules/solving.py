"""Solves small linear systems by a few matrix products, and checks the answer as the file runs.

Elimination takes a dozen tiny ops for each row, and a runtime spends its time starting them. An
approximate inverse takes far fewer. The solution that it gives is refined once, and kept only if
it solves a system whose every entry is within a few roundings of the given one (Oettli and Prager,
1964), which is no less than elimination promises. Otherwise the file eliminates after all, as it
does for a matrix that is singular, ill-conditioned or not finite.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcross.converters.ir.graph import Op, is_static
from jaxcross.converters.lowering.rules import kernel_calls as k
from jaxcross.converters.lowering.rules.registry import rule

_ROWS = range(2, 129)  # Elimination is as fast for more rows.
_BACKWARD_ERROR = 4 * float(np.finfo(np.float32).eps)
_STEPS_A_ROUND, _ROUNDS = 5, 8  # Newton's iteration needs about 2 * log2(condition) + 5 steps.
_CONVERGED = 1e-4  # The sum of the squares of `I - a @ inverse`, before the last step.


def is_worth_inverting(a: Any) -> bool:
    """Whether this is a stack of square float32 matrices of a size at which products are faster."""
    rows, columns = a.shape[-2:]
    return a.dtype == np.float32 and is_static([rows, columns]) and rows == columns in _ROWS


def checked_solution(
    times: Callable[[Array, Array], Array],
    a: Array,
    inverse: Array,
    b: Array,
    eliminate: Callable[[], Array],
) -> Array:
    """Solves `times(a, x) == b` by an approximate inverse of `a`, or else calls `eliminate`."""
    x = times(inverse, b)
    x += times(inverse, b - times(a, x))
    # A difference, since infinity would pass a comparison with infinity.
    excess = abs(b - times(a, x)) - _BACKWARD_ERROR * (times(abs(a), abs(x)) + abs(b))
    solution: Array = lax.cond((excess <= 0).all(), lambda: x, eliminate)
    return solution


def lower_inverse(a: Array) -> Array:
    """Inverts lower triangular matrices, in diagonal blocks that double in size at each step."""
    rows, columns = np.indices(a.shape[-2:])
    inverse = k.choose(rows == columns, 1 / a, 0)
    for level in range((a.shape[-1] - 1).bit_length()):
        joining = (rows > columns) & ((rows ^ columns) >> level == 1)
        inverse -= inverse @ k.choose(joining, a, 0) @ inverse
    return inverse


@rule("approximate_inverse")
def _newton_schulz(op: Op, a: Array) -> Array:
    """Inverts by Newton's iteration, which needs no pivots. Gives NaN unless that converges."""
    row_sums = abs(a).sum(-1, keepdims=True)
    a = a / row_sums
    rows, columns = (k.positions(a.shape[-1], axis, 2) for axis in (0, 1))
    identity = (rows == columns).astype(a.dtype)
    negated = -a  # ONNX Runtime fuses a sum into a product, but not a difference.

    def improve(state: Any) -> Any:
        count, _, inverse = state
        for _ in range(_STEPS_A_ROUND):
            factor = negated @ inverse + 2 * identity
            inverse = inverse @ factor
        error = jnp.square(factor - identity).sum((-2, -1))
        return count + 1, (error < _CONVERGED).all(), inverse

    # With this start the eigenvalues of `a @ inverse` are in (0, 1.9], and any below 2 converge.
    start = (a * (1.9 / abs(a).sum(-2, keepdims=True))).mT
    _, converged, inverse = lax.while_loop(
        lambda state: (state[0] < _ROUNDS) & ~state[1], improve, (np.int32(0), np.False_, start)
    )
    result: Array = inverse / k.choose(converged, row_sums.mT, np.nan)
    return result
