"""Reads a pytree that Orbax saved."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxcross.harness.checkpoints import layout
from jaxcross.harness.checkpoints.dtypes import kind
from jaxcross.harness.checkpoints.formats.stored import (
    LeafType,
    Stored,
    by_name,
    in_memory,
    named_leaves,
)
from jaxcross.harness.checkpoints.names import Name, name_of_path


def read_orbax(folder: Path) -> Stored:
    """Reads the folder that holds `_METADATA`."""
    import orbax.checkpoint as ocp
    from etils import epath  # type: ignore[import-untyped]

    # The handler, unlike a Checkpointer, also reads an item inside a step or a copy of one.
    handler = ocp.PyTreeCheckpointHandler()
    directory = epath.Path(folder.resolve())
    tree = handler.metadata(directory).tree
    leaves = by_name(
        (name, LeafType(tuple(leaf.shape or ()), np.dtype(leaf.dtype)))
        for name, leaf in named_leaves(tree)
        if getattr(leaf, "dtype", None) is not None and kind(leaf.dtype)
    )

    def load(names: Sequence[Name]) -> Iterator[tuple[Name, NDArray[Any]]]:
        wanted = set(names)
        item = jax.tree.map_with_path(
            lambda path, _: 0 if name_of_path(path) in wanted else ocp.PLACEHOLDER, tree
        )
        # As NumPy arrays, the leaves need none of the devices that they were sharded over.
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
        arguments = ocp.args.PyTreeRestore(item, restore_args=as_numpy)
        values = dict(named_leaves(handler.restore(directory, args=arguments)))
        return ((name, np.asarray(values.pop(name))) for name in names)

    return Stored(leaves, load)


def read_older_orbax(folder: Path) -> Stored:
    """Reads the folder that holds a file `checkpoint`: the tree, with arrays or their names."""
    import orbax.checkpoint as ocp
    from etils import epath

    tree = ocp.msgpack_utils.msgpack_restore((folder / layout.ORBAX_AGGREGATE).read_bytes())
    all_apart = all(isinstance(leaf, str) for leaf in jax.tree.leaves(tree))
    if all_apart and (folder / layout.ORBAX_TREE).is_file():
        return read_orbax(folder)
    # The metadata, if there is any, has no shapes for the arrays in the file. So all is read.
    as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
    arguments = ocp.args.PyTreeRestore(restore_args=as_numpy)
    restored = ocp.PyTreeCheckpointHandler().restore(epath.Path(folder.resolve()), args=arguments)
    return in_memory(named_leaves(restored))
