"""How training runs name their files, and what a finished save looks like from outside."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from jaxcross.harness import storage
from jaxcross.harness.storage import Entry

ORBAX_TREE = "_METADATA"
ORBAX_STEP = "_CHECKPOINT_METADATA"
ORBAX_UNFINISHED = ".orbax-checkpoint-tmp"

READABLE = (".safetensors", ".msgpack", ".flax", ".npz", ".eqx", ".ckpt")
# These count as steps too: reading one then says why it cannot be read, where overlooking it
# would quietly check an older step.
FOREIGN = (".index", ".pkl", ".pickle", ".pt", ".pth", ".weights.h5", ".h5", ".keras")

# One of several files that make up one set of weights, as Hugging Face names them.
SHARD = re.compile(r"-\d+-of-\d+$")

_TEMPORARY = re.compile(r"(^|[._-])(te?mp|partial|incomplete)($|[._\d-])", re.IGNORECASE)
_USUAL_NAMES = (
    re.compile(r"(\d+)"),
    re.compile(r"(\d+)_Step-\d+"),  # Coach: the checkpoint's number, then environment steps.
    re.compile(r"(?:.*[._-])?(?:checkpoint|ckpt|step|epoch|iter)[._=-]?(\d+)", re.IGNORECASE),
)
_OTHER_NAME = re.compile(r"[^.]*[_-](\d+)")


def stem(name: str) -> str:
    """A name without the suffixes of checkpoint formats."""
    for suffix in (*READABLE, *FOREIGN, ".orbax"):
        if name.endswith(suffix):
            return stem(name.removesuffix(suffix))
    return name


def usual_number(name: str) -> int | None:
    """The step in a name that says it is one: `10`, `checkpoint_10`, `model.ckpt-10`."""
    matches = (pattern.fullmatch(stem(name)) for pattern in _USUAL_NAMES)
    return next((int(match[1]) for match in matches if match), None)


def step_number(name: str) -> int | None:
    """The step in a usual name, or the number that ends another, such as `policy_10.npz`."""
    if (number := usual_number(name)) is not None:
        return number
    match = _OTHER_NAME.fullmatch(stem(name))
    return int(match[1]) if match and not SHARD.search(stem(name)) else None


def is_orbax(entries: Sequence[Entry]) -> bool:
    """Whether a folder with these entries is one Orbax save."""
    return any(entry.name in (ORBAX_TREE, ORBAX_STEP) for entry in entries)


def is_weights_file(entry: Entry) -> bool:
    """Whether a file's name says that it holds weights. Flax's own have no suffix."""
    if entry.is_folder or entry.name.startswith("."):
        return False
    return entry.name.endswith((*READABLE, *FOREIGN)) or usual_number(entry.name) is not None


def is_finished(entry: Entry) -> bool:
    """Whether an entry of a run folder is a save that came to its end."""
    if _TEMPORARY.search(entry.name):
        return False
    if entry.is_folder:
        return holds_weights(storage.list_folder(entry.location))
    return entry.size > 0


def holds_weights(entries: Sequence[Entry]) -> bool:
    """Whether a folder with these entries is a finished save."""
    return not _is_uncommitted(entries) and (_has_tree(entries) or bool(items(entries)))


def items(entries: Sequence[Entry]) -> list[Entry]:
    """The parts of a step folder that hold arrays: Orbax's item folders, and files of weights."""
    return [
        entry
        for entry in entries
        if not _TEMPORARY.search(entry.name)
        and (_is_orbax_tree(entry) if entry.is_folder else is_weights_file(entry) and entry.size)
    ]


def _is_orbax_tree(folder: Entry) -> bool:
    entries = storage.list_folder(folder.location)
    return _has_tree(entries) and not _is_uncommitted(entries)


def _has_tree(entries: Sequence[Entry]) -> bool:
    return any(entry.name == ORBAX_TREE for entry in entries)


def _is_uncommitted(entries: Sequence[Entry]) -> bool:
    """On object stores Orbax writes in place, and records the time of its commit last."""
    locations = {entry.name: entry.location for entry in entries}
    if ORBAX_STEP not in locations or "commit_success.txt" in locations:
        return False
    try:
        metadata = json.loads(storage.read_bytes(locations[ORBAX_STEP]))
    except (json.JSONDecodeError, UnicodeDecodeError):
        return True
    return isinstance(metadata, dict) and metadata.get("commit_timestamp_nsecs", 0) is None
