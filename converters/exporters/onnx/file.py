"""Saving an ONNX model without copying its weights into its messages."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray

from jaxcross.converters.exporters.arrays import pieces
from jaxcross.converters.exporters.onnx.graph import element_type
from jaxcross.converters.ir.graph import same_bits
from jaxcross.converters.weights import PROTOBUF_LIMIT

DATA_SUFFIX = ".data"
SHARED_WEIGHTS = "weights.data"
# Shapes and indices, which are smaller, must be in a graph for ONNX Runtime to read as it loads.
_LEAST_SHARED = 256
_PAGE = 4096  # Large external weights start on a page, so that runtimes can map them.


def save(
    proto: Any,
    weights: Mapping[str, NDArray[Any]],
    path: Path,
    data: Path | None = None,
    limit: int | None = None,
) -> None:
    """Writes a model with these weights. They go in `data` if one file would pass the limit."""
    tensors = _tensors(weights)
    size = proto.ByteSize() + sum(x.nbytes + 128 for x in weights.values())
    if size > (limit or PROTOBUF_LIMIT):
        _write_apart(tensors, data or path.with_name(path.name + DATA_SUFFIX))
    _write(proto, tensors, path)


def save_together(
    models: Mapping[Path, tuple[Any, Mapping[str, NDArray[Any]]]], data: Path
) -> None:
    """Writes several such models, with the weights of all of them in one file, `data`."""
    tensors = {path: _tensors(weights) for path, (_, weights) in models.items()}
    _write_apart([pair for each in tensors.values() for pair in each], data, _LEAST_SHARED)
    for path, (proto, _) in models.items():
        _write(proto, tensors[path], path)


def _tensors(weights: Mapping[str, NDArray[Any]]) -> list[tuple[Any, NDArray[Any]]]:
    return [
        (onnx.TensorProto(name=name, dims=x.shape, data_type=element_type(x.dtype)), x)
        for name, x in weights.items()
    ]


def _write(proto: Any, tensors: list[tuple[Any, NDArray[Any]]], path: Path) -> None:
    graph = proto.graph.SerializeToString()
    proto.ClearField("graph")
    # A message is its fields one after another, so each weight can follow its own heading.
    parts = []
    for tensor, array in tensors:
        head, length = tensor.SerializeToString(), 0 if tensor.external_data else array.nbytes
        head += _heading(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, length) if length else b""
        head = _heading(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(head) + length) + head
        parts.append((head, array, length))
    total = len(graph) + sum(len(head) + length for head, _, length in parts)
    with path.open("wb") as file:
        file.write(proto.SerializeToString())
        file.write(_heading(onnx.ModelProto.GRAPH_FIELD_NUMBER, total) + graph)
        for head, array, length in parts:
            file.write(head)
            file.writelines(pieces(array) if length else ())


def _heading(field: int, length: int) -> bytes:
    """The tag and length that precede a field of `length` bytes in a protobuf message."""
    heading = bytearray([field << 3 | 2])
    while length > 0x7F:
        heading.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*heading, length])


def _write_apart(tensors: list[tuple[Any, NDArray[Any]]], data: Path, least: int = _PAGE) -> None:
    """Moves tensors of at least `least` bytes to an external file. Equal ones are stored once."""
    written: dict[object, list[tuple[NDArray[Any], int]]] = {}
    with data.open("wb") as file:
        for tensor, array in (pair for pair in tensors if pair[1].nbytes >= least):
            alike = written.setdefault((array.dtype, array.shape, array.flat[:16].tobytes()), [])
            offset = next((at for other, at in alike if same_bits(other, array)), None)
            if offset is None:
                file.write(bytes(-file.tell() % (_PAGE if array.nbytes >= 64 * _PAGE else 64)))
                alike.append((array, offset := file.tell()))
                file.writelines(pieces(array))
            tensor.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": data.name, "offset": offset, "length": array.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))


def point_at(path: Path, data_name: str) -> None:
    """Tells a model that its file of external weights has another name."""
    proto = onnx.load(path, load_external_data=False)
    for tensor in proto.graph.initializer:
        for entry in tensor.external_data:
            entry.value = data_name if entry.key == "location" else entry.value
    path.unlink()  # It may be a link to a file that another column has.
    path.write_bytes(proto.SerializeToString())
