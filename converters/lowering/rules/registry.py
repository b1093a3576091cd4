"""The table of rules."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, TypeVar

Rule = Callable[..., Any]
_F = TypeVar("_F", bound=Rule)


class Takes(enum.IntEnum):
    """Which operands a rule is written for. Each level includes those before it."""

    REALS = 0  # bool, int32, int64, float32 and float64.
    COMPLEX = 1
    ANY = 2  # Also narrow and unsigned dtypes and random keys, before they are carried.


RULES: dict[str, Rule] = {}
TAKES: dict[str, Takes] = {}


def rule(names: str, takes: Takes = Takes.REALS) -> Callable[[_F], _F]:
    """Registers `function(op, *arrays)` for the primitives or kernels with these names."""

    def register(function: _F) -> _F:
        for name in names.split():
            if name in RULES:
                raise ValueError(f"There are two rules for {name}.")
            RULES[name], TAKES[name] = function, takes
        return function

    return register
