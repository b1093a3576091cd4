"""The source lines behind an operation.

Each function takes a chain: the equations of the calls around it, outermost first, then its own.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

from jaxcross.converters.backends import LostFeatureError
from jaxcross.converters.ir.graph import Source
from jaxcross.converters.jax_compat import call_stack, line_at
from jaxcross.converters.lowering.source import EquationSource
from jaxcross.harness.tracebacks import is_users_file, readable

_is_users_file = functools.cache(is_users_file)


def call_site(chain: Sequence[Any]) -> tuple[tuple[Any, int], ...]:
    """The user's calls that led to an operation, innermost first, as code and instruction."""
    return tuple((code, at) for code, at in _frames(chain) if _is_users_file(code.co_filename))


def source_line(chain: Sequence[Any], site: Sequence[tuple[Any, int]] = ()) -> str:
    """The user's `file.py:LINE` and then that of any library, or else the first line of `site`."""
    for code, at in site:
        return located(code.co_filename, line_at(code, at))
    return EquationSource(Source(), *chain).described(lambda frame: located(*frame[:2]))


def lines_behind(chain: Sequence[Any]) -> set[tuple[str, int]]:
    """The file and line of every call that led to an operation."""
    return {(code.co_filename, line_at(code, at)) for code, at in _frames(chain)}


def located(filename: str, line: int) -> str:
    """`file.py:LINE`, with an installed library's file as from its package."""
    return f"{readable(filename.rpartition('/site-packages/')[2])}:{line}"


def _frames(chain: Sequence[Any]) -> Sequence[tuple[Any, int]]:
    """JAX ends an equation's traceback at the call around it, so the callers give the rest."""
    with contextlib.suppress(LostFeatureError):  # A finding is of use without its line.
        return [frame for equation in reversed(chain) for frame in call_stack(equation)]
    return []
