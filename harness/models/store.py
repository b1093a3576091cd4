"""Hands a built model from one worker to the others, which map its arrays and copy nothing."""

from __future__ import annotations

import marshal
import mmap
import pickle
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from types import CodeType
from typing import IO, Any

import cloudpickle
import jax
import numpy as np

from jaxcross.converters import jax_compat
from jaxcross.harness.models import pytree_types

_SMALL = 1024  # Bytes. Smaller arrays stay in the pickle.
_ALIGNMENT = 64  # XLA uses a host buffer in place only at this alignment.
_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def save(value: object, path: Path, with_jaxprs: bool = False) -> None:
    """Pickles `value` to `path`, with its large arrays in a file beside it."""
    with path.open("wb") as stream, path.with_suffix(".arrays").open("wb") as arrays:
        arrays.write(bytes(_ALIGNMENT))  # An empty file cannot be mapped.
        pickler = (_JaxprPickler if with_jaxprs else _Pickler)(stream, arrays)
        pickler.dump(value)
        pickler.dump(pytree_types.registrations(pickler.local_classes))


def load(path: Path, share: Callable[[Any], Any] | None = None) -> Any:
    """Reads what `save` wrote in this run's scratch folder.

    Args:
        share: Gets each large array, and may return an equal one to use in its place.
    """
    with path.open("rb") as stream, path.with_suffix(".arrays").open("rb") as arrays:
        unpickler = _Unpickler(stream, _mapped(arrays), share or (lambda array: array))
        value = unpickler.load()
        for registration in unpickler.load():
            pytree_types.register(*registration)
    return value


def release(arrays: Iterable[Any]) -> None:
    """Lets go of the memory of those arrays that are mapped. They are read again on use.

    Only for arrays that nothing has written to, such as a model's weights.
    """
    spans = [
        (np.asarray(array).ctypes.data, array.nbytes) for array in arrays if array.nbytes > 2**16
    ]
    for mapping in list(_mappings) if hasattr(mmap, "MADV_DONTNEED") else ():
        base = np.frombuffer(mapping, np.uint8).ctypes.data
        for address, size in spans:
            start = address - base + -address % mmap.PAGESIZE
            length = (address - base + size - start) // mmap.PAGESIZE * mmap.PAGESIZE
            if 0 <= address - base < len(mapping) and length > 0:
                mapping.madvise(mmap.MADV_DONTNEED, start, length)


def delete(path: Path) -> None:
    """Removes the files that `save` wrote."""
    path.unlink()
    path.with_suffix(".arrays").unlink()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: IO[bytes], arrays: IO[bytes]) -> None:
        super().__init__(stream)
        self.local_classes: list[type] = []
        self._file = arrays
        self._written: dict[int, tuple[object, tuple[Any, ...]]] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would name its file "<dynamic-code>".
            return marshal.loads, (marshal.dumps(value),)
        reduced = super().reducer_override(value)
        if not isinstance(value, type) or reduced is NotImplemented:
            return reduced
        self.local_classes.append(value)
        return (pytree_types.make_unregistered, reduced[:2], *reduced[2:])

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        on_device = isinstance(value, jax.Array)
        if not (on_device or type(value) is np.ndarray):
            return None
        if not isinstance(value.dtype, np.dtype) or value.dtype.hasobject or value.nbytes < _SMALL:
            return None
        if place := _place_in_file(value):
            return place
        if id(value) not in self._written:
            self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
            place = (self._file.tell(), value.shape, value.dtype, on_device)
            self._file.write(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            self._written[id(value)] = (value, place)  # Holding the value keeps its id unique.
        return self._written[id(value)][1]


class _JaxprPickler(_Pickler):
    def reducer_override(self, value: Any) -> Any:
        reduced = jax_compat.reduce_part(value)
        return super().reducer_override(value) if reduced is NotImplemented else reduced


def _place_in_file(array: Any) -> tuple[Any, ...] | None:
    """Locates an array within the mapped `--inputs`, so that it need not be written again."""
    whole = array
    while isinstance(whole, np.ndarray) and not isinstance(whole, np.memmap):
        whole = whole.base
    if not isinstance(whole, np.memmap) or not array.flags.c_contiguous:
        return None
    name, offset = str(whole.filename), array.ctypes.data - whole.ctypes.data
    return (offset, array.shape, array.dtype, False, name) if name.endswith(".mapped") else None


def _mapped(file: IO[bytes]) -> mmap.mmap:
    _mappings.add(mapping := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    return mapping


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes], arrays: mmap.mmap, share: Callable[[Any], Any]) -> None:
        super().__init__(stream)
        self._arrays, self._share = arrays, share
        self._read: dict[int, Any] = {}
        self._others: dict[str, mmap.mmap] = {}

    def persistent_load(self, place: Any) -> Any:
        offset, shape, dtype, on_device, *names = place
        for name in names:
            if name not in self._others:
                with Path(name).open("rb") as file:
                    self._others[name] = _mapped(file)
            return np.ndarray(shape, dtype, self._others[name], offset)
        if offset not in self._read:
            array: Any = np.ndarray(shape, dtype, self._arrays, offset)
            self._read[offset] = self._share(jax.device_put(array) if on_device else array)
        return self._read[offset]
