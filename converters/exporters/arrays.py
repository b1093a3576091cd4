"""Writing weights straight from the model's memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_PIECE_BYTES = 2**22


def pieces(array: NDArray[Any]) -> Iterator[memoryview]:
    """An array's bytes in row order. A view in another order is copied piece by piece."""
    rows = np.atleast_1d(array)
    step = max(1, len(rows) * _PIECE_BYTES // max(1, rows.nbytes))
    for start in range(0, len(rows), step):
        yield np.ascontiguousarray(rows[start : start + step]).reshape(-1).view(np.uint8).data
