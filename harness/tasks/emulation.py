"""The time limit of a cell whose device is emulated, and so runs hundreds of times too slowly."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from jaxcross.converters.base import Arrays
from jaxcross.converters.loaders.session import Session
from jaxcross.harness.verdicts.tolerance import Array
from jaxcross.harness.workers.child import restart_limit, say
from jaxcross.reports import words

_ESTIMATE_AFTER = 30.0  # Seconds of calls.
_WORTH_TELLING = 120.0  # Seconds still to go.


class EmulatedSession(Session):
    """Gives each call the cell's whole time limit, and tells the user of a long wait.

    Args:
        name: The cell, as the user knows it.
        planned: About how many calls the verdict takes.
    """

    def __init__(self, session: Session, name: str, planned: int) -> None:
        self._session, self._name, self._planned = session, name, planned
        self._calls, self._seconds = 0, 0.0

    def call(self, entry: str, inputs: Arrays) -> Sequence[Any]:
        restart_limit()
        started, before = time.monotonic(), self._seconds
        outputs = self._session.call(entry, inputs)
        self._calls, self._seconds = self._calls + 1, before + time.monotonic() - started
        left = (self._planned - self._calls) * self._seconds / self._calls
        if before < _ESTIMATE_AFTER <= self._seconds and left > _WORTH_TELLING:
            calls = words.count(self._planned, "call")
            say(f"{self._name} is emulated. Its {calls} will take about {left / 60:.0f} more min.")
        return outputs

    def get_state(self) -> Arrays:
        return self._session.get_state()

    def set_state(self, state: Sequence[Array]) -> None:
        self._session.set_state(state)

    def reset(self) -> None:
        self._session.reset()
