"""One spelling for the path of a leaf, whichever library or format wrote it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import jax

Name: TypeAlias = tuple[str, ...]


def split_name(text: str) -> Name:
    """Splits `a/0/b`, `a.0.b` and `['a'][0].b` alike. An integer key becomes its digits."""
    return tuple(re.findall(r"""[^/.\[\]()'",]+""", text.replace(", ", ",")))


def name_of_path(path: Sequence[Any]) -> Name:
    """The name of a pytree path."""
    return split_name(jax.tree_util.keystr(tuple(path), simple=True, separator="/"))


def unboxed(names: Iterable[Name]) -> list[Name]:
    """Drops the `value` that NNX variables and Linen's partitioned parameters add to a name.

    Their checkpoints have it or not, depending on how they were saved.
    """
    names = list(names)
    leaves_below = Counter(name[:end] for name in names for end in range(len(name)))
    return [
        name[:-1]
        if len(name) > 1 and name[-1] in ("value", "raw_value") and leaves_below[name[:-1]] == 1
        else name
        for name in names
    ]


def show(name: Name) -> str:
    """A name as messages print it and as `--checkpoint_key` takes it."""
    return "/".join(name) or "/"
