"""Chooses a checkpoint's reader by its content, since names and suffixes prove nothing."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from jaxcross.harness import storage
from jaxcross.harness.checkpoints import layout, magic, step_names
from jaxcross.harness.checkpoints.formats import numpy_files
from jaxcross.harness.checkpoints.formats.orbax_tree import read_older_orbax, read_orbax
from jaxcross.harness.checkpoints.formats.safetensors_file import read_safetensors
from jaxcross.harness.checkpoints.formats.stored import Stored, combined, in_memory, named_leaves
from jaxcross.harness.checkpoints.names import Name, split_name
from jaxcross.harness.checkpoints.reading import WrongFormatError

_SAVE_AS = "Save the weights as Orbax, Flax msgpack, safetensors or npz"

# Why a file is refused, by a pattern for its first bytes.
_REFUSED = {
    rb"\Z": "it is empty",
    rb"\x80[\x02-\x05]": f"it is a pickle, which could run code and is never loaded. {_SAVE_AS}",
    rb"\x89HDF": "it is HDF5. Load it with Keras's load_weights in your harness file",
    rb"version https://git-lfs": "it is a Git LFS pointer. Run `git lfs pull`",
}


def read_checkpoint(path: Path, order: Sequence[Name]) -> Stored:
    """Opens a file or a step folder.

    Args:
        path: The local file or folder.
        order: The names of the model's leaves, for Equinox's format, which stores no names.
    """
    if not path.is_dir():
        return _read_file(path, order)
    entries = storage.list_folder(path)
    if layout.has_tree(entries):
        return read_older_orbax(path) if layout.has_aggregate(entries) else read_orbax(path)
    items = [Path(item.location) for item in layout.items(entries)]
    items = [item for item in items if not item.name.endswith(step_names.FOREIGN)] or items
    if not items:
        raise WrongFormatError(f"the folder holds no weights. {_SAVE_AS}")
    prefixes = [split_name(step_names.SHARD.sub("", step_names.stem(x.name))) for x in items]
    if len(set(prefixes)) == 1:
        prefixes = [()] * len(items)
    return combined(
        [(name, read_checkpoint(item, order)) for name, item in zip(prefixes, items, strict=True)]
    )


def _read_file(path: Path, order: Sequence[Name]) -> Stored:
    with path.open("rb") as file:
        head = file.read(2**16)
    if re.match(magic.SAFETENSORS, head):
        return read_safetensors(path)
    for pattern, reason in _REFUSED.items():
        if re.match(pattern, head):
            raise WrongFormatError(reason)
    if path.suffix == ".index":
        raise WrongFormatError(f"it is in TensorFlow's own format. {_SAVE_AS}")
    if head.startswith(magic.ZIP):
        return numpy_files.read_npz(path)
    if re.match(magic.NPY_SEQUENCE, head):
        arrays = numpy_files.read_npy_sequence(path)
        if len(arrays) != len(order):
            raise WrongFormatError(
                f"it holds {len(arrays)} unnamed leaves, and the model {len(order)}"
            )
        return in_memory(zip(order, arrays, strict=True))
    if re.match(magic.MSGPACK, head):
        from flax import serialization

        return in_memory(named_leaves(serialization.msgpack_restore(path.read_bytes())))
    raise WrongFormatError(f"it is in no format that jaxcross reads. {_SAVE_AS}")
