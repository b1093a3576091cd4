"""Real inputs as Python callers give them: a location, or arrays in memory."""

from __future__ import annotations

import contextlib
import os
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxcross.harness.errors import UsageError
from jaxcross.harness.workers.scratch import scratch_folder

# A path or URL, one array, arrays by name, or a list of arguments as for `inputs`.
Data: TypeAlias = (
    str | os.PathLike[str] | ArrayLike | Mapping[str, Any] | list[Any] | tuple[Any, ...]
)


@contextlib.contextmanager
def location_of(data: Data | None, keyword: str) -> Iterator[str | None]:
    """Where `--inputs` finds the data. Arrays are saved for as long as the block lasts.

    Args:
        keyword: The caller's name for the argument, for messages.
    """
    if data is None or isinstance(data, str | os.PathLike):
        yield None if data is None else os.fspath(data)
        return
    with scratch_folder() as folder:
        path = folder / "data.npz"
        with zipfile.ZipFile(path, "w") as archive:  # numpy.savez keeps some names for itself.
            for name, value in _named(data):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, _array(value, name, keyword), allow_pickle=False)
        try:
            yield str(path)
        except UsageError as error:
            error.args = (str(error).replace(str(path), f"`{keyword}`"),)
            raise


def _named(data: Any) -> Iterator[tuple[str, Any]]:
    """Each array, under its keys, or else under its position."""
    if isinstance(data, Mapping):
        leaves = jax.tree.leaves_with_path(dict(data), is_leaf=_is_list_of_values)
        return ((jax.tree_util.keystr(keys, simple=True, separator="."), x) for keys, x in leaves)
    return ((str(index), leaf) for index, leaf in enumerate(jax.tree.leaves(data)))


def _is_list_of_values(node: Any) -> bool:
    """Whether a node is an array written as a list, as labels often are."""
    return type(node) in (list, tuple) and all(map(np.isscalar, jax.tree.leaves(node)))


def _array(value: Any, name: str, keyword: str) -> NDArray[Any]:
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    ragged = isinstance(value, list | tuple) and len(set(map(np.shape, value))) > 1
    array = np.asarray(value, object if ragged else None)
    if array.dtype.hasobject and all(isinstance(item, str) for item in array.flat):
        return array.astype(str)
    if array.dtype.hasobject:
        raise UsageError(
            f"In `{keyword}`, {name} is a {type(value).__name__} that makes no array. Give an "
            'array, arrays by name such as {"image": images, "labels": labels}, or an npz file.'
        )
    return array.astype(np.float32) if array.dtype == jnp.bfloat16 else array
