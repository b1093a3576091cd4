"""Runs `.tflite` files in LiteRT for Microcontrollers, with its reference kernels."""

from __future__ import annotations

import math
import os
import resource
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .layout import Layout
from .session import Facts, FileSession, Settings

MODEL_FILE = "model.tflite"
REQUIREMENTS = {"tflite-micro": "=="}
# The system gives memory only to the part of an arena that a model touches.
_SMALLEST_ARENA, _LARGEST_ARENA = 2**9, 2**30


def load(folder: Path, settings: Settings) -> FileSession:
    """Opens model.tflite, or the file of each entry point."""
    return MicroSession(folder)


def files_of(layout: Layout) -> dict[str, str]:
    """Names each entry point's file. Micro has no signatures, so a file holds only one."""
    return layout.files(MODEL_FILE, "{}.tflite" if len(layout.entries) > 1 else MODEL_FILE)


class MicroSession(FileSession):
    """Has an interpreter for each entry point, and passes the state between them."""

    def __init__(self, folder: Path) -> None:
        from tflite_micro import runtime

        super().__init__(folder)
        self._files = {n: (folder / file).read_bytes() for n, file in files_of(self.layout).items()}
        self._interpreters = {n: _open(data, _LARGEST_ARENA) for n, data in self._files.items()}
        self._output_counts = {
            name: runtime.schema_fb.Model.GetRootAs(data).Subgraphs(0).OutputsLength()
            for name, data in self._files.items()
        }

    def execute(self, entry: str, tensors: list[Any]) -> Sequence[Any]:
        import numpy as np

        interpreter = self._interpreters[entry]
        for index, tensor in enumerate(tensors):
            interpreter.set_input(np.asarray(tensor, order="C"), index)
        interpreter.invoke()
        return [np.array(interpreter.get_output(i)) for i in range(self._output_counts[entry])]

    def facts(self) -> Facts:
        return Facts(arena_bytes=sum(map(_least_arena, self._files.values())))


def _open(data: bytes, arena_bytes: int) -> Any:
    from tflite_micro import runtime

    return runtime.Interpreter.from_bytes(data, arena_size=arena_bytes)


def _least_arena(data: bytes) -> int:
    """Finds, to within 1%, the smallest arena in which a model loads.

    The use that Micro reports leaves out the memory that it needs while it plans the tensors.
    """
    too_small, enough = _SMALLEST_ARENA, _LARGEST_ARENA
    while enough > 1.01 * too_small:
        middle = math.isqrt(too_small * enough)
        too_small, enough = (too_small, middle) if _loads(data, middle) else (middle, enough)
    return enough


def _loads(data: bytes, arena_bytes: int) -> bool:
    """Tries an arena in a child process, since some kernels crash when theirs is too small."""
    if not (child := os.fork()):
        code = 1
        try:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            _open(data, arena_bytes)
            code = 0
        finally:
            os._exit(code)
    return os.waitpid(child, 0)[1] == 0
