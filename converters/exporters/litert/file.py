"""Saving a LiteRT model without copying its weights into its flatbuffer.

The model is packed with a one-byte placeholder for each weight. The weights follow it in the file,
and each placeholder is patched to point at its weight.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flatbuffers  # type: ignore[import-untyped, unused-ignore]
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from jaxcross.converters.exporters.arrays import pieces

# Past this, a flatbuffer cannot reach its vectors, and buffers give offsets into the file instead.
FLATBUFFER_LIMIT = 2**31 - 1
_ALIGNMENT = 16
# XNNPACK's kernels may read a little past the end of an array.
_SPARE_BYTES = 128
# The offsets of the fields `data` and `offset` in a buffer's vtable.
_DATA, _OFFSET = 4, 6


class _Builder(flatbuffers.Builder):  # type: ignore[misc]
    """Stores equal vectors once, such as the zero points of quantised weights."""

    def __init__(self) -> None:
        super().__init__(2**16)
        self._vectors: dict[tuple[str, bytes], int] = {}

    def CreateNumpyVector(self, x: NDArray[Any]) -> int:
        key = x.dtype.str, x.tobytes()
        if key not in self._vectors:
            self._vectors[key] = super().CreateNumpyVector(x)
        return self._vectors[key]


def packed(table: Any) -> bytearray:
    """Serialises a model to a flatbuffer."""
    builder = _Builder()
    builder.Finish(table.Pack(builder), file_identifier=b"TFL3")
    return bytearray(builder.Output())


def save(table: Any, buffers: Sequence[NDArray[Any]], path: Path) -> None:
    """Writes a model whose `buffers` are still unset, with these arrays as its buffers."""
    stand_in = np.zeros(1, np.uint8)
    table.buffers = [schema.BufferT(stand_in if x.size else None) for x in buffers]
    head = packed(table)
    apart = len(head) + sum(x.nbytes + 2 * _ALIGNMENT for x in buffers) > FLATBUFFER_LIMIT
    if apart:
        table.buffers = [schema.BufferT(None, min(1, x.size), x.nbytes) for x in buffers]
        head = packed(table)
    model = schema.Model.GetRootAs(head)
    with path.open("wb") as file:
        file.seek(len(head))
        for index, array in enumerate(buffers):
            if array.size:
                start = (file.tell() + 4 + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT
                fields = model.Buffers(index)._tab
                if apart:
                    struct.pack_into("<Q", head, fields.Pos + fields.Offset(_OFFSET), start)
                else:  # A vector starts with its length, and is found by its distance.
                    place = fields.Pos + fields.Offset(_DATA)
                    struct.pack_into("<I", head, place, start - 4 - place)
                file.seek(start - 4)
                file.write(struct.pack("<I", 0 if apart else array.nbytes))
                file.writelines(pieces(array))
        file.write(bytes(_SPARE_BYTES))
        file.seek(0)
        file.write(head)
