"""Reads NumPy's npz, and Equinox's format, which is one npy after another."""

from __future__ import annotations

import math
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from jaxcross.harness.checkpoints.dtypes import kind
from jaxcross.harness.checkpoints.formats import mapped
from jaxcross.harness.checkpoints.formats.stored import LeafType, Stored, by_name
from jaxcross.harness.checkpoints.names import Name, split_name
from jaxcross.harness.checkpoints.reading import WrongFormatError


def read_npz(path: Path, scratch: Path | None = None, only_numbers: bool = True) -> Stored:
    """Reads an npz. Arrays saved without names, `arr_0` and so on, are named by position.

    With a `scratch` folder, large arrays are mapped from files there. Unless `only_numbers` is
    false, other arrays, such as strings, are left out.
    """
    with zipfile.ZipFile(path) as archive:
        if others := [member for member in archive.namelist() if not member.endswith(".npy")]:
            raise WrongFormatError(
                f"it is a zip archive but no npz, since it holds {others[0]}. If it is a Keras "
                "model, load it with keras.saving.load_model in your harness file"
            )
        members = by_name(
            (split_name(re.sub(r"^arr_(?=\d+\.npy$)|\.npy$", "", member)), member)
            for member in archive.namelist()
        )
        leaves = {}
        for name, member in members.items():
            with archive.open(member) as file:
                leaves[name] = _header(file)

    def load(names: Sequence[Name]) -> Iterator[tuple[Name, NDArray[Any]]]:
        with zipfile.ZipFile(path) as archive:
            for name in names:
                with archive.open(members[name]) as file:
                    yield name, _array(file, scratch)

    return Stored({n: x for n, x in leaves.items() if kind(x.dtype) or not only_numbers}, load)


def read_npy_sequence(path: Path, scratch: Path | None = None) -> list[NDArray[Any]]:
    """The arrays in a file, in order."""
    arrays = []
    with path.open("rb") as file:
        if file.peek(1).startswith(b"{"):  # Equinox's manual puts hyperparameters on a first line.
            file.readline()
        while file.peek(1):
            arrays.append(_array(file, scratch))
    return arrays


def _header(file: IO[bytes]) -> LeafType:
    shape, _, dtype = _raw_header(file)
    return LeafType(shape, _dtype(dtype))


def _raw_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    is_first_version = npy.read_magic(file) == (1, 0)
    read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, by_column, dtype = read(file)
    if dtype.hasobject:
        raise WrongFormatError(
            "it holds pickled objects, which jaxcross never loads because they can run code. "
            "Save each array under its own name, such as params/Dense_0/kernel"
        )
    return shape, by_column, dtype


def _dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype that a stored one means. NumPy saves bfloat16 as two opaque bytes."""
    return np.dtype(ml_dtypes.bfloat16) if stored == "V2" else stored.newbyteorder("=")


def _array(file: IO[bytes], scratch: Path | None) -> NDArray[Any]:
    start = file.tell()
    shape, by_column, stored = _raw_header(file)
    dtype = _dtype(stored)
    if scratch and not by_column and math.prod(shape) * dtype.itemsize > mapped.LARGE_BYTES:
        large = mapped.empty_in(scratch, shape, dtype)
        mapped.read_into(large, file, dtype if stored == "V2" else stored)
        return large
    file.seek(start)
    array = npy.read_array(file, allow_pickle=False)
    return array.view(dtype) if array.dtype == "V2" else array.astype(dtype, copy=False)
