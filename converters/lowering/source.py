"""The place in the user's model of each node."""

from __future__ import annotations

import functools
import itertools
import re
from pathlib import Path
from typing import Any

from jaxcross.converters import jax_compat
from jaxcross.converters.backends import LostFeatureError
from jaxcross.converters.ir.graph import INSTALLED, Frame, Source

_PACKAGE = f"{Path(__file__).parents[2]}/"
_ZOO = f"{_PACKAGE}harness/zoo/"  # The built-in models stand for a user's.
# Frames from these outwards belong to whoever asked for the conversion, not to the model.
_CALLERS = tuple(f"{_PACKAGE}{part}/" for part in ("converters", "harness/workers"))
# Keras's equivalents of `jax.numpy`, and its dispatch of calls, say no more than the op's name.
_WRAPPERS = re.compile(r"/keras/src/(backend/|ops/|tree/|utils/traceback_utils)")
_TRANSFORMS = re.compile(r"\w+\(|\)")


class EquationSource(Source):
    """A node's source, read on demand from the nested jaxpr equations that led to it."""

    def __init__(self, outer: Source, *equations: Any) -> None:
        self._equations: tuple[Any, ...] = (*getattr(outer, "_equations", ()), *equations)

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
    def frame(self) -> Frame | None:
        return next(filter(_is_users, self._frames), None)

    @functools.cached_property
    def library_frame(self) -> Frame | None:
        inner = itertools.takewhile(lambda frame: frame != self.frame, self._frames)
        return next((frame for frame in inner if not _WRAPPERS.search(frame[0])), None)

    @functools.cached_property
    def _frames(self) -> list[Frame]:
        """The model's calls, innermost first. JAX ends a traceback at the call around it."""
        return [
            frame
            for stack in map(jax_compat.frames_outside_jax, reversed(self._equations))
            for frame in itertools.takewhile(lambda frame: not frame[0].startswith(_CALLERS), stack)
            if frame[0].startswith(_ZOO) or not frame[0].startswith(_PACKAGE)
        ]


def _is_users(frame: Frame) -> bool:
    return frame[0].startswith(_ZOO) or not INSTALLED.match(frame[0])
