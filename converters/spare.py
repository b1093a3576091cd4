"""Handing a stage's result to the other column that starts from it."""

from __future__ import annotations

import weakref
from typing import Generic, TypeVar

from jaxcross.converters.base import Converter
from jaxcross.converters.program import Program

MAX_SPARE_BYTES = 2**27
_T = TypeVar("_T")


class Spare(Generic[_T]):
    """A stage's latest results. Each is given out once, and only for the very same program."""

    def __init__(self) -> None:
        self._held: dict[int, tuple[object, _T, float]] = {}

    def keep(self, program: Program, result: _T, seconds: float, settings: object = None) -> None:
        """Holds a result that took `seconds` to make, no longer than the program lives."""
        self._held[id(program)] = (settings, result, seconds)
        weakref.finalize(program, self._held.pop, id(program), None)

    def take(self, converter: Converter, program: Program, settings: object = None) -> _T | None:
        """The result, if it was made with these settings. Its time counts as the converter's."""
        held = self._held.pop(id(program), None)
        for older in list(self._held)[:-1]:  # A row may have a second program, with other weights.
            del self._held[older]
        if held is None or held[0] != settings:
            return None
        converter.borrowed_seconds = held[2]
        return held[1]
