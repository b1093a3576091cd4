"""The time limit of a cell whose device is emulated, and so runs hundreds of times too slowly."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jaxcross.converters.base import Arrays
from jaxcross.converters.loaders.session import Session
from jaxcross.harness.verdicts.tolerance import Array
from jaxcross.harness.workers.child import restart_limit, say
from jaxcross.reports import words

_ESTIMATE_AFTER = 30.0  # Seconds of calls.
_WORTH_TELLING = 120.0  # Seconds still to go.


@dataclass
class Progress:
    """Counts a cell's calls, over all its sessions, and tells the user once of a long wait.

    Attributes:
        name: The cell, as the user knows it.
        planned: About how many calls the verdict takes.
    """

    name: str
    planned: int
    calls: int = 0
    seconds: float = 0.0

    def add(self, seconds: float) -> None:
        """Counts a call that took this long."""
        before, self.seconds, self.calls = self.seconds, self.seconds + seconds, self.calls + 1
        left = (self.planned - self.calls) * self.seconds / self.calls
        if before < _ESTIMATE_AFTER <= self.seconds and left > _WORTH_TELLING:
            calls = words.count(self.planned, "call")
            say(f"{self.name} is emulated. Its {calls} will take about {left / 60:.0f} more min.")


class EmulatedSession(Session):
    """Gives each call the cell's whole time limit."""

    def __init__(self, progress: Progress, session: Session) -> None:
        self._progress, self._session = progress, session

    def call(self, entry: str, inputs: Arrays) -> Sequence[Any]:
        restart_limit()
        started = time.monotonic()
        outputs = self._session.call(entry, inputs)
        self._progress.add(time.monotonic() - started)
        return outputs

    def get_state(self) -> Arrays:
        return self._session.get_state()

    def set_state(self, state: Sequence[Array]) -> None:
        self._session.set_state(state)

    def reset(self) -> None:
        self._session.reset()
