"""Tells finished saves from other files and folders, by their listings and first bytes."""

from __future__ import annotations

import json
import re
from collections.abc import Container, Sequence

from jaxcross.harness import storage
from jaxcross.harness.checkpoints import magic
from jaxcross.harness.checkpoints.step_names import FOREIGN, READABLE, parse_name, stem
from jaxcross.harness.storage import Entry

ORBAX_TREE = "_METADATA"
ORBAX_STEP = "_CHECKPOINT_METADATA"
# Up to 0.5, Orbax kept the tree and some or all of its arrays in this msgpack file.
ORBAX_AGGREGATE = "checkpoint"
ORBAX_UNFINISHED = ".orbax-checkpoint-tmp"

# Where the word stands matters: `temp_0.7_ckpt_2` and `partial_conv_ckpt_2` are finished saves.
_WORD = r"(te?mp|partial|incomplete)"
_SUFFIXES = "|".join(map(re.escape, (*READABLE, *FOREIGN)))
_TEMPORARY = re.compile(
    "|".join(
        (
            re.escape(ORBAX_UNFINISHED),
            r"^tmp-checkpoint-\d+$",  # Hugging Face's Trainer
            rf"[._-]{_WORD}({_SUFFIXES})*$",
            rf"(\d|{_SUFFIXES})\.{_WORD}[.-]?\d+$",
        )
    ),
    re.IGNORECASE,
)
_DRAFT = re.compile(r"(?<![^._-])(te?mp|incomplete)[._-]", re.IGNORECASE)


def is_orbax(entries: Sequence[Entry]) -> bool:
    """Whether a folder with these entries is one Orbax save."""
    return any(entry.name == ORBAX_STEP for entry in entries) or has_tree(entries)


def has_tree(entries: Sequence[Entry]) -> bool:
    """Whether a folder with these entries is a pytree that Orbax saved."""
    return any(entry.name == ORBAX_TREE for entry in entries) or has_aggregate(entries)


def has_aggregate(entries: Sequence[Entry]) -> bool:
    """Whether an older Orbax wrote the folder. TensorFlow's state file has that name too."""
    files = [entry for entry in entries if entry.name == ORBAX_AGGREGATE]
    return any(re.match(magic.AGGREGATE, _head(entry)) for entry in files)


def is_weights_file(entry: Entry) -> bool:
    """Whether a file's name says that it holds weights. Flax's own have no suffix."""
    if entry.is_folder or entry.name.startswith("."):
        return False
    name = parse_name(entry.name)
    return stem(entry.name) != entry.name or bool(name and name.is_usual)


def starts_as_weights(entry: Entry) -> bool:
    """Whether a file's first bytes are those of weights, which tells `model_10` from `log_10`."""
    return not entry.name.startswith(".") and magic.is_weights(_head(entry))


def is_draft_of(name: str, others: Container[str]) -> bool:
    """Whether a name is one of `others` with a temporary mark, as `tmp_step_` is of `step_`."""
    whole, marks = _DRAFT.subn("", name, count=1)
    return bool(marks) and whole in others


def is_finished(entry: Entry) -> bool:
    """Whether an entry of a run folder is a save that came to its end."""
    if _TEMPORARY.search(entry.name):
        return False
    if entry.is_folder:
        return holds_weights(storage.list_folder(entry.location))
    return entry.size > 0


def holds_weights(entries: Sequence[Entry]) -> bool:
    """Whether a folder with these entries is a finished save."""
    return not _is_uncommitted(entries) and (has_tree(entries) or bool(items(entries)))


def items(entries: Sequence[Entry]) -> list[Entry]:
    """The parts of a step folder that hold arrays: Orbax's item folders, and files of weights."""
    names = {entry.name for entry in entries}
    return [
        entry
        for entry in entries
        if not (_TEMPORARY.search(entry.name) or is_draft_of(entry.name, names))
        and (_is_orbax_tree(entry) if entry.is_folder else is_weights_file(entry) and entry.size)
    ]


def _is_orbax_tree(folder: Entry) -> bool:
    entries = storage.list_folder(folder.location)
    return has_tree(entries) and not _is_uncommitted(entries)


def _head(entry: Entry) -> bytes:
    if entry.is_folder or not entry.size:
        return b""
    return storage.read_bytes(entry.location, min(entry.size, magic.HEAD_BYTES))


def _is_uncommitted(entries: Sequence[Entry]) -> bool:
    """Whether an Orbax step lacks its commit time, which is written last on object stores."""
    locations = {entry.name: entry.location for entry in entries}
    if ORBAX_STEP not in locations or "commit_success.txt" in locations:
        return False
    try:
        metadata = json.loads(storage.read_bytes(locations[ORBAX_STEP]))
    except (json.JSONDecodeError, UnicodeDecodeError):
        return True
    return isinstance(metadata, dict) and metadata.get("commit_timestamp_nsecs", 0) is None
