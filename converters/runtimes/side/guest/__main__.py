"""Answers `remote/model.py`, as `web/commands.js` does. Usage: python -m guest IN OUT"""

from __future__ import annotations

import importlib
import os
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import wire
from .loaders import LOADERS, Loaded

_models: dict[int, Loaded] = {}
_states: dict[int, list[Any]] = {}


def _answer(request: dict[str, Any], tensors: list[Any]) -> tuple[dict[str, Any], Sequence[Any]]:
    command, number, settings = request["command"], request.get("id", 0), request["settings"]
    if command == "start":
        importlib.import_module(settings["module"])
    elif command == "load":
        load = LOADERS[settings["library"]]
        _models[number] = load(Path(request["folder"]), request["entries"], settings)
    elif command == "run":
        return _run(request, tensors)
    elif command == "set_state":
        _states[number] = tensors
    elif command == "get_state":
        return {}, _states[number]
    elif command == "facts":
        return _models[number].facts(), ()
    elif command == "dispose":
        _models.pop(number, None)
        _states.pop(number, None)
    return {}, ()


def _run(request: dict[str, Any], tensors: list[Any]) -> tuple[dict[str, Any], Sequence[Any]]:
    run, state = _models[request["id"]].runners[request["entry"]], _states.get(request["id"], [])
    inputs, seconds = [*tensors, *(state[index] for index in request["reads"])], []
    for _ in range(request["count"]):
        started = time.perf_counter()
        outputs = run(inputs)
        seconds.append(time.perf_counter() - started)
    for index in reversed(request["writes"]):
        state[index] = outputs.pop()
    return {"seconds": seconds}, outputs


def _end_with(parent: int) -> None:
    """A model in an endless loop never sees its input close."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _serve() -> None:
    requests, replies = os.fdopen(int(sys.argv[1]), "rb"), os.fdopen(int(sys.argv[2]), "wb")
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    while True:
        try:
            request = wire.receive(requests)
        except EOFError:
            os._exit(0)
        try:
            reply = _answer(*request)
        except Exception as error:
            reply = {"error": str(error) or type(error).__name__}, ()
        wire.send(replies, *reply)


if __name__ == "__main__":
    _serve()
