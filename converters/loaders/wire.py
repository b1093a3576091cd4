"""A message: a little-endian uint32, a JSON header of that length, and the tensors that it lists.

`runtimes/web/wire.js` is the same for JavaScript.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Sequence
from typing import IO, Any

_LENGTH = struct.Struct("<I")


def send(stream: IO[bytes], header: dict[str, Any], tensors: Sequence[Any]) -> None:
    """Writes a message."""
    arrays = [_numpy().asarray(x) for x in tensors]
    listed = [{"dtype": x.dtype.name, "shape": x.shape, "bytes": x.nbytes} for x in arrays]
    text = json.dumps({**header, "tensors": listed}).encode()
    stream.writelines([_LENGTH.pack(len(text)), text])
    stream.writelines(x.tobytes() for x in arrays)
    stream.flush()


def receive(stream: IO[bytes]) -> tuple[dict[str, Any], list[Any]]:
    """Reads a message, or raises EOFError."""

    def read(count: int) -> bytes:
        data = stream.read(count)
        if len(data) < count:
            raise EOFError
        return data

    header = json.loads(read(*_LENGTH.unpack(read(_LENGTH.size))))
    listed = header.pop("tensors")
    flat = [_numpy().frombuffer(read(x["bytes"]), x["dtype"]) for x in listed]
    return header, [array.reshape(x["shape"]) for array, x in zip(flat, listed)]


def _numpy() -> Any:
    """Imports NumPy only for a tensor, since a device gets its first messages before it has it."""
    import numpy as np

    return np
