"""Ending in good order on Ctrl-C, SIGTERM or a closed terminal."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable, Iterator
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Turns the first signal into a KeyboardInterrupt. Later ones cannot cut the clean-up short."""
    received: list[int] = []

    def interrupt(number: int, _: FrameType | None) -> None:
        received.append(number)
        if len(received) == 1:
            raise KeyboardInterrupt

    with _handled(interrupt):
        yield


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds a signal back until the block, which writes the results, has ended."""
    received: list[int] = []
    with _handled(lambda number, _: received.append(number)):
        yield
    if received:
        raise KeyboardInterrupt


@contextlib.contextmanager
def _handled(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    # `nohup` asks for SIGHUP to be ignored.
    ours = [s for s in _SIGNALS if s != signal.SIGHUP or signal.getsignal(s) != signal.SIG_IGN]
    previous = {number: signal.signal(number, handler) for number in ours}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)
