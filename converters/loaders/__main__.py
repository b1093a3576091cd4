"""Serves one loader over two pipes, in a process of its own.

Usage: python -m loaders LOADER IN OUT

The client is `runtimes/remote/session.py`. `runtimes/web/commands.js` answers the same commands
in JavaScript.
"""

from __future__ import annotations

import dataclasses
import importlib
import os
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import wire
from .session import FileSession, Loader, Settings

Reply = tuple[dict[str, Any], Sequence[Any]]


class SessionService:
    """The open sessions of this process, by the id that the client gave each."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._sessions: dict[int, FileSession] = {}

    def answer(self, request: dict[str, Any], tensors: list[Any]) -> Reply:
        """Carries out one command."""
        command, number = request["command"], request.get("id", 0)
        if command == "start":
            importlib.import_module(request["settings"]["pinned_module"])
        elif command == "load":
            settings = Settings(**request["settings"])
            self._sessions[number] = self._loader.load(Path(request["folder"]), settings)
        elif command == "run":
            return _run(self._sessions[number], request["entry"], tensors, request["count"])
        elif command == "set_state":
            self._sessions[number].write_state(tensors)
        elif command == "get_state":
            return {}, self._sessions[number].read_state()
        elif command == "facts":
            return dataclasses.asdict(self._sessions[number].facts()), ()
        elif command == "dispose":
            self._sessions.pop(number, None)
        return {}, ()


def _run(session: FileSession, entry: str, tensors: list[Any], count: int) -> Reply:
    seconds = []
    for _ in range(count):
        started = time.perf_counter()
        outputs = session.step(entry, tensors)
        seconds.append(time.perf_counter() - started)
    return {"seconds": seconds, "copies_state": session.copies_state}, outputs


def _exit_with(parent: int) -> None:
    """Ends this process once its parent has. A model in an endless loop never sees a pipe close."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def serve(kind: type[SessionService], loader_name: str, input_fd: str, output_fd: str) -> None:
    """Answers requests until the input closes."""
    loader: Any = importlib.import_module(f".{loader_name}", __package__)
    service = kind(loader)
    requests, replies = os.fdopen(int(input_fd), "rb"), os.fdopen(int(output_fd), "wb")
    threading.Thread(target=_exit_with, args=[os.getppid()], daemon=True).start()
    while True:
        try:
            request = wire.receive(requests)
        except EOFError:
            os._exit(0)
        try:
            reply = service.answer(*request)
        except Exception as error:
            reply = {"error": str(error) or type(error).__name__}, ()
        wire.send(replies, *reply)


if __name__ == "__main__":
    serve(SessionService, *sys.argv[1:])
