"""A seeded shuffle of a user's rows that gives the same order however the file was sorted."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxcross.harness.checkpoints.formats import mapped


def shuffled_order(
    arrays: Sequence[NDArray[Any]], labels: NDArray[Any] | None = None
) -> NDArray[np.intp]:
    """The indices of the rows, sorted by a hash of each row's values.

    Equal rows are numbered, so that they spread over the order as other rows do. The labels only
    order equal rows among themselves, so the inputs come out the same with and without labels.
    """
    rows = range(len(arrays[0]))
    digests = [_digest(b"".join(x[row, ...].tobytes() for x in arrays)) for row in rows]
    seen, keys = Counter[bytes](), {}
    for row in rows if labels is None else sorted(rows, key=lambda r: labels[r, ...].tobytes()):
        seen[digests[row]] += 1
        keys[row] = _digest(digests[row] + seen[digests[row]].to_bytes(8))
    return np.array(sorted(rows, key=keys.__getitem__), np.intp)


def reordered(array: NDArray[Any], order: NDArray[np.intp], scratch: Path | None) -> NDArray[Any]:
    """The array's rows in that order. A large result is mapped from a file in `scratch`."""
    if scratch is None or array.nbytes <= mapped.LARGE_BYTES:
        return array[order]
    large = mapped.empty_in(scratch, array.shape, array.dtype)
    for rows in mapped.pieces_of(array):
        large[rows] = array[order[rows]]
    return large


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16, person=b"jaxcross rows").digest()
