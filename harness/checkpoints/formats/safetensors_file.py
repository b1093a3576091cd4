"""Reads safetensors."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxcross.harness.checkpoints.formats.stored import LeafType, Stored, by_name
from jaxcross.harness.checkpoints.names import Name, split_name
from jaxcross.harness.checkpoints.reading import WrongFormatError

_FAMILIES = {"BF": "bfloat", "F": "float", "I": "int", "U": "uint", "C": "complex"}
_OTHER_DTYPES = {"BOOL": "bool", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}


def read_safetensors(path: Path) -> Stored:
    """Reads a file whose keys are paths, joined by dots or slashes."""
    with _open(path) as file:
        keys = by_name((split_name(key), key) for key in file.offset_keys())
        slices = {name: file.get_slice(key) for name, key in keys.items()}
        leaves = {
            name: LeafType(tuple(s.get_shape()), _dtype(s.get_dtype()))
            for name, s in slices.items()
        }

    def load(names: Sequence[Name]) -> Iterator[tuple[Name, NDArray[Any]]]:
        for name in names:
            if leaves[name].dtype.name.startswith("float8"):  # As of safetensors 0.8.
                raise WrongFormatError("safetensors cannot read float8 into NumPy. Save with Orbax")
            # Opened anew for each, so that the mapped pages are not a second copy of all weights.
            with _open(path) as file:
                yield name, file.get_tensor(keys[name])

    return Stored(leaves, load)


def _open(path: Path) -> Any:
    import safetensors

    return safetensors.safe_open(path, framework="numpy")


def _dtype(code: str) -> np.dtype[Any]:
    spelled = re.sub(r"^[A-Z]+(?=\d+$)", lambda match: _FAMILIES[match[0]], code)
    return jnp.dtype(_OTHER_DTYPES.get(code, spelled))
