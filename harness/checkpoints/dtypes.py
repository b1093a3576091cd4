"""Changes an array's dtype, unless a value would not survive."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray


def kind(dtype: Any) -> str | None:
    """The family of a dtype, with bfloat16 among the floats. None if it holds no numbers."""
    families = {
        "bool": jnp.bool_,
        "integer": jnp.integer,
        "float": jnp.floating,
        "complex": jnp.complexfloating,
    }
    return next((name for name, base in families.items() if jnp.issubdtype(dtype, base)), None)


def cast(array: NDArray[Any], dtype: Any) -> NDArray[Any]:
    """The array in another dtype of its family, copied only if it differs.

    Raises:
        OverflowError: A value is too large for the dtype.
    """
    if array.dtype == dtype:
        return array
    with np.errstate(over="ignore", invalid="ignore"):
        result = array.astype(dtype)
        lost = (
            result != array
            if kind(dtype) == "integer"
            else np.isfinite(array) & ~np.isfinite(result)
        )
    if lost.any():
        raise OverflowError(f"holds {array[lost].flat[0]}, which does not fit {np.dtype(dtype)}")
    return result
