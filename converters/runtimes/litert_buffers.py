"""Keeps a large state in LiteRT's own buffers, where a cache is updated in place.

It imports only NumPy and LiteRT, since packages get a copy of this file.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Runner = Callable[[list[Any]], Sequence[Any]]

# Copying a smaller state costs little, and the interpreter takes more models and prints less.
FEWEST_BYTES = 2**20


@dataclass(frozen=True)
class Held:
    """An array in one of LiteRT's buffers. NumPy gets a copy."""

    buffer: Any
    shape: Sequence[int]
    dtype: str

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.buffer.read(math.prod(self.shape), self.dtype).reshape(self.shape)


def holding(
    path: Path,
    entries: Mapping[str, Any],
    state: Sequence[Any],
    copying: Mapping[str, Runner],
    threads: int = 1,
) -> Mapping[str, Runner]:
    """Runners that return the state as `Held`, and take it back so.

    Args:
        entries: As in `state.json`.
        copying: The `Interpreter`'s runners, which copy every tensor in and out.
    """
    if sum(leaf.nbytes for leaf in state) < FEWEST_BYTES:
        return copying
    model = _Model(path, copying, threads)
    return {name: functools.partial(model.run, name, entry) for name, entry in entries.items()}


class _Model:
    """A `CompiledModel`, until a call is beyond it.

    It has no buffers of int16 or complex64, and none for an output whose size is known only as
    the model runs. The interpreter then takes over, with that call.
    """

    def __init__(self, path: Path, copying: Mapping[str, Runner], threads: int) -> None:
        self._path, self._copying, self._threads = path, copying, threads
        self._own: Any = None
        self._called: set[str] = set()
        self._gave_up = False

    def run(self, name: str, entry: Mapping[str, Any], inputs: Sequence[Any]) -> Sequence[Any]:
        if not self._gave_up:
            try:
                self._own = self._own or self._compiled()
                return self._in_buffers(name, entry, inputs)
            except (RuntimeError, ValueError):
                self._own, self._gave_up = None, True
        return self._copying[name]([np.asarray(x) for x in inputs])

    def _compiled(self) -> Any:
        from ai_edge_litert.compiled_model import CompiledModel, CpuOptions, Options

        options = Options(cpu_options=CpuOptions(num_threads=self._threads))
        return CompiledModel.from_file(str(self._path), options=options)

    def _in_buffers(self, name: str, entry: Mapping[str, Any], inputs: Sequence[Any]) -> list[Any]:
        declared = {} if name in self._called else self._own.get_output_tensor_details(name)
        self._called.add(name)
        given = {
            tensor: x.buffer if isinstance(x, Held) else self._filled(name, tensor, x)
            for tensor, x in zip(entry["inputs"], inputs, strict=True)
        }
        own_inputs = len(entry["inputs"]) - len(entry["reads"])
        read = dict(zip(entry["reads"], entry["inputs"][own_inputs:], strict=True))
        leaves = [None] * (len(entry["outputs"]) - len(entry["writes"])) + list(entry["writes"])
        taken = {
            tensor: given[read[leaf]]
            if leaf in entry["in_place"]
            else self._own.create_output_buffer_by_name(name, tensor)
            for tensor, leaf in zip(entry["outputs"], leaves, strict=True)
        }
        # LiteRT would write past the end of a buffer whose size did not follow the inputs'.
        for tensor in declared.keys() & entry["varying"]:
            if taken[tensor].get_tensor_details()["shape"] == declared[tensor]["shape"]:
                raise ValueError(f"The size of {tensor} is not known beforehand.")
        self._own.run_by_name(name, given, taken)
        found = self._own.get_output_tensor_details(name)
        held = [Held(y, found[key]["shape"], found[key]["dtype"]) for key, y in taken.items()]
        return [np.asarray(y) if leaf is None else y for y, leaf in zip(held, leaves, strict=True)]

    def _filled(self, name: str, tensor: str, x: Any) -> Any:
        buffer = self._own.create_input_buffer_by_name(name, tensor)
        if tuple(buffer.get_tensor_details()["shape"]) != x.shape:
            self._own.resize_input_tensor_by_name(name, tensor, x.shape)
            buffer = self._own.create_input_buffer_by_name(name, tensor)
        buffer.write(np.asarray(x))
        return buffer
