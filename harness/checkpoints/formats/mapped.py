"""Memory-mapped arrays, so that a large set of inputs need not fit in memory."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

LARGE_BYTES = 2**26
_PIECE_BYTES = 2**24


def empty_in(folder: Path, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Makes an array that is mapped from a new file, which lasts as long as the folder."""
    with tempfile.NamedTemporaryFile(dir=folder, suffix=".mapped", delete=False) as file:
        return np.asarray(np.memmap(file.name, dtype, "w+", shape=shape))


def pieces_of(array: NDArray[Any]) -> list[slice]:
    """Slices that cover an array's rows, a bounded number of bytes at a time."""
    step = max(1, len(array) * _PIECE_BYTES // max(1, array.nbytes))
    return [slice(start, start + step) for start in range(0, len(array), step)]


def read_into(array: NDArray[Any], file: IO[bytes], dtype: Any) -> None:
    """Fills an array from a stream that holds its elements in this dtype."""
    for rows in pieces_of(array):
        piece = array[rows]
        piece[...] = np.frombuffer(file.read(piece.nbytes), dtype).reshape(piece.shape)
