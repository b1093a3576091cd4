"""Makes a SavedModel's bytes depend on the model alone, and not on the process that saved it."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, MutableMapping
from pathlib import Path
from typing import Any

from tensorflow.core.protobuf import saved_model_pb2

_NUMBERED = re.compile(r"(.*)_(\d+)")


def make_repeatable(folder: Path) -> None:
    """Renumbers the functions, and drops the thread settings and the random fingerprint.

    TensorFlow numbers functions by a counter of the process, and stores the process's thread
    settings in each call.
    """
    path = folder / "saved_model.pb"
    saved = saved_model_pb2.SavedModel.FromString(path.read_bytes())
    graph = saved.meta_graphs[0].graph_def
    functions = graph.library.function
    for node in (*graph.node, *(node for function in functions for node in function.node_def)):
        if "config_proto" in node.attr:
            node.attr["config_proto"].s = b""
    for arguments in (each for function in functions for each in function.arg_attr.values()):
        name = arguments.attr.get("_user_specified_name")
        if name and name.s.isdigit():  # A captured variable, named by the same counter.
            del arguments.attr["_user_specified_name"]
    _rename(saved, _renumbering([function.signature.name for function in functions]))
    functions.sort(key=lambda function: function.signature.name)
    path.write_bytes(saved.SerializeToString(deterministic=True))
    (folder / "fingerprint.pb").unlink(missing_ok=True)


def _renumbering(names: list[str]) -> Callable[[str], str]:
    """Replaces each of these names in a text, also in lower case as arguments' names have them."""
    found = sorted(filter(None, map(_NUMBERED.fullmatch, names)), key=lambda match: int(match[2]))
    new = {match[0]: f"{match[1]}_{index}" for index, match in enumerate(found)}
    new = {old.lower(): name.lower() for old, name in new.items()} | new
    pattern = re.compile(f"(?:{'|'.join(map(re.escape, new))})(?!\\d)")
    return lambda text: pattern.sub(lambda match: new[match[0]], text)


def _rename(message: Any, renamed: Callable[[str], str]) -> None:
    """Changes each string of a protocol buffer, at any depth. Tensors are bytes, and stay."""
    for field, value in message.ListFields():
        if isinstance(value, str):
            setattr(message, field.name, renamed(value))
        elif isinstance(value, MutableMapping):
            _rename_in_map(value, renamed)
        elif hasattr(value, "ListFields"):
            _rename(value, renamed)
        elif field.type == field.TYPE_STRING:
            value[:] = list(map(renamed, value))
        elif field.type == field.TYPE_MESSAGE:
            for item in value:
                _rename(item, renamed)


def _rename_in_map(entries: Any, renamed: Callable[[str], str]) -> None:
    for key, item in list(entries.items()):
        if isinstance(item, str):
            entries[key] = renamed(item)
        elif hasattr(item, "ListFields"):
            _rename(item, renamed)
    old = [key for key in entries if isinstance(key, str) and renamed(key) != key]
    moved = {renamed(key): copy.deepcopy(entries[key]) for key in old}
    for key in old:
        del entries[key]
    for key, item in moved.items():
        if hasattr(item, "ListFields"):
            entries[key].CopyFrom(item)
        else:
            entries[key] = item
