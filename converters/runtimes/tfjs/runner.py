"""Running a graph model on one of TensorFlow.js's back ends."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from jaxcross.converters.base import Arrays
from jaxcross.converters.messages import few
from jaxcross.converters.runtimes.tfjs.node import GraphModel, TfjsError
from jaxcross.converters.signature import Dtypes


class NodeRunner:
    """Runs a model in Node, in its real dtypes, and tells `say` which back end did."""

    def __init__(self, folder: Path, backend: str, say: Callable[[str], None]) -> None:
        self._folder, self._say = folder, say
        self._dtypes = Dtypes.read(folder)
        self._may_fall_back = backend == "auto"
        first = "wasm" if backend == "auto" else backend
        self.model = GraphModel(folder, first)
        say(f"Ran on the {first} back end.")

    def __call__(self, inputs: Arrays) -> Arrays:
        try:
            outputs = self.model(self._dtypes.carry(inputs))
        except TfjsError as error:
            if not self._may_fall_back:
                raise
            self._may_fall_back = False
            self._say(f"Ran on the cpu back end, as wasm cannot: {few([str(error)])}")
            self.model.dispose()
            self.model = GraphModel(self._folder, "cpu")
            return self(inputs)
        # One back end must run every trial, so a later failure of wasm is the cell's failure.
        self._may_fall_back = False
        return self._dtypes.restore(outputs)

    def time_calls(self, inputs: Arrays, count: int) -> list[float]:
        """The seconds that each of `count` calls takes inside Node."""
        if self._may_fall_back:
            self(inputs)
        return self.model.time_calls(self._dtypes.carry(inputs), count)
