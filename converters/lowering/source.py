"""The place in the user's model of each node."""

from __future__ import annotations

import functools
import itertools
import os
import re
from typing import Any

from jaxcross.converters import jax_compat
from jaxcross.converters.backends import LostFeatureError
from jaxcross.converters.ir.graph import Source

# Frames from these outwards belong to whoever asked for the conversion, not to the model.
_CALLERS = os.path.dirname(os.path.dirname(__file__)) + os.sep  # noqa: PTH120 (it stays text)
_TRANSFORMS = re.compile(r"\w+\(|\)")


class EquationSource(Source):
    """A node's source, read on demand from the nested jaxpr equations that led to it."""

    def __init__(self, outer: Source, equation: Any) -> None:
        self._equations: tuple[Any, ...] = (*getattr(outer, "_equations", ()), equation)

    @property
    def primitive(self) -> str:
        return str(self._equations[-1].primitive.name)

    @functools.cached_property
    def scope(self) -> str:
        """The named scopes, which Linen and Equinox set, or else the classes being called."""
        try:
            named = "/".join(map(jax_compat.named_scope, self._equations))
        except LostFeatureError:
            named = ""
        calls = (name.split(".") for _, _, name in reversed(self._frames))
        classes = (parts[-2] for parts in calls if parts[-1] in ("__call__", "call") and parts[:-1])
        names = [name for name in _TRANSFORMS.sub("", named).split("/") if name]
        return "/".join(names or (name for name in classes if name[0].isupper()))

    @functools.cached_property
    def frame(self) -> tuple[str, int, str] | None:
        # The line in a library such as Flax says less than the user's line that calls it.
        return min(self._frames, key=lambda frame: "site-packages" in frame[0], default=None)

    @functools.cached_property
    def _frames(self) -> list[tuple[str, int, str]]:
        stacks = map(jax_compat.frames_outside_jax, reversed(self._equations))
        frames = itertools.chain.from_iterable(stacks)
        return list(itertools.takewhile(lambda frame: not frame[0].startswith(_CALLERS), frames))
