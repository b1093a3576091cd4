"""Chooses a checkpoint's reader by its content, since names and suffixes prove nothing."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from jaxcross.harness import storage
from jaxcross.harness.checkpoints import layout
from jaxcross.harness.checkpoints.formats import numpy_files
from jaxcross.harness.checkpoints.formats.orbax_tree import read_orbax
from jaxcross.harness.checkpoints.formats.safetensors_file import read_safetensors
from jaxcross.harness.checkpoints.formats.stored import Stored, combined, in_memory, named_leaves
from jaxcross.harness.checkpoints.names import Name, split_name
from jaxcross.harness.checkpoints.reading import WrongFormatError

_SAVE_AS = "Save the weights as Orbax, Flax msgpack, safetensors or npz"

# By their first bytes.
_REFUSED = {
    rb"\Z": "it is empty",
    rb"\x80[\x02-\x05]": f"it is a pickle, which could run code and is never loaded. {_SAVE_AS}",
    rb"\x89HDF": "it is HDF5. Load it with Keras's load_weights in your harness file",
    rb"version https://git-lfs": "it is a Git LFS pointer. Run `git lfs pull`",
}
_SAFETENSORS = rb".{4}\0{4}\{"  # The length of a JSON header, and its first byte.
_MSGPACK = rb"[\x81-\x8f\xde\xdf\xc7-\xc9]"  # A map, or a bare array.
_NPY_SEQUENCE = rb"(\{[^\n]*\n)?" + numpy_files.NPY_MAGIC


def read_checkpoint(path: Path, order: Sequence[Name]) -> Stored:
    """Opens a file or a step folder.

    Args:
        path: Where it is.
        order: The model's leaves, for Equinox's format, which stores no names.
    """
    if not path.is_dir():
        return _read_file(path, order)
    if (path / layout.ORBAX_TREE).is_file():
        return read_orbax(path)
    items = [Path(item.location) for item in layout.items(storage.list_folder(path))]
    items = [item for item in items if not item.name.endswith(layout.FOREIGN)] or items
    if not items:
        raise WrongFormatError(f"the folder holds no weights. {_SAVE_AS}")
    prefixes = [split_name(layout.SHARD.sub("", layout.stem(item.name))) for item in items]
    if len(set(prefixes)) == 1:
        prefixes = [()] * len(items)
    return combined(
        [(name, read_checkpoint(item, order)) for name, item in zip(prefixes, items, strict=True)]
    )


def _read_file(path: Path, order: Sequence[Name]) -> Stored:
    with path.open("rb") as file:
        head = file.read(2**16)
    if re.match(_SAFETENSORS, head, re.DOTALL):
        return read_safetensors(path)
    for pattern, reason in _REFUSED.items():
        if re.match(pattern, head):
            raise WrongFormatError(reason)
    if path.suffix == ".index":
        raise WrongFormatError(f"it is in TensorFlow's own format. {_SAVE_AS}")
    if head.startswith(numpy_files.ZIP_MAGIC):
        return numpy_files.read_npz(path)
    if re.match(_NPY_SEQUENCE, head):
        arrays = numpy_files.read_npy_sequence(path)
        if len(arrays) != len(order):
            raise WrongFormatError(
                f"it holds {len(arrays)} unnamed leaves, and the model {len(order)}"
            )
        return in_memory(zip(order, arrays, strict=True))
    if re.match(_MSGPACK, head):
        from flax import serialization

        return in_memory(named_leaves(serialization.msgpack_restore(path.read_bytes())))
    raise WrongFormatError(f"it is in no format that jaxcross reads. {_SAVE_AS}")
