"""Where in the source an equation comes from."""

from __future__ import annotations

import contextlib
import os
import sysconfig
from collections.abc import Iterable
from types import CodeType
from typing import Any

import jax

from jaxcross.converters.backends import LostFeatureError
from jaxcross.converters.jax_compat.features import Feature, needed_for

_JAX_FOLDER = jax.__path__[0] + os.sep
_STDLIB = sysconfig.get_path("stdlib")


def is_jax_file(filename: str) -> bool:
    """Whether a source file is one of JAX's."""
    return filename.startswith(_JAX_FOLDER)


def call_stack(equation: Any) -> list[tuple[CodeType, int]]:
    """The code and the instruction of each call that led to an equation, innermost first."""
    with needed_for(Feature.SOURCE_LINES):
        traceback = equation.source_info.traceback
        return [] if traceback is None else list(zip(*traceback.raw_frames(), strict=True))


def source_files(equations: Iterable[Any]) -> frozenset[str]:
    """The files of every call that led to any of these equations."""
    with needed_for(Feature.SOURCE_LINES):
        stacks = {id(t): t for e in equations if (t := e.source_info.traceback) is not None}
        return frozenset(c.co_filename for t in stacks.values() for c in t.raw_frames()[0])


def named_scope(equation: Any) -> str:
    """The `jax.named_scope`s around an equation, from which converters make names."""
    with needed_for(Feature.SOURCE_LINES):
        return str(equation.source_info.name_stack)


def line_at(code: CodeType, instruction: int) -> int:
    """The line of one entry of a `call_stack`."""
    lines = (line for start, end, line in code.co_lines() if start <= instruction < end)
    return next(lines, None) or code.co_firstlineno


def frames_outside_jax(equation: Any) -> list[tuple[str, int, str]]:
    """The file, line and function of each call that led to an equation, innermost first.

    Frames in JAX and in Python's standard library are left out. The list is empty if this release
    of JAX does not give its frames.
    """
    with contextlib.suppress(LostFeatureError):
        return [
            (code.co_filename, line_at(code, at), code.co_qualname)
            for code, at in call_stack(equation)
            if not (is_jax_file(code.co_filename) or _is_pythons(code.co_filename))
        ]
    return []


def _is_pythons(filename: str) -> bool:
    return filename.startswith(_STDLIB) and "-packages" not in filename
