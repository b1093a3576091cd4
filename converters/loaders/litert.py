"""Runs a `.tflite` file on the CPU, in any release of LiteRT or TensorFlow Lite."""

from __future__ import annotations

import importlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .layout import SIGNATURE
from .session import Facts, FileSession, Settings

MODEL_FILE = "model.tflite"
REQUIREMENTS = {"ai-edge-litert": ">="}
_INTERPRETER = "ai_edge_litert.interpreter"
# Copying a smaller state costs little, and the interpreter takes more models and prints less.
MIN_BUFFERED_BYTES = 2**20
_UNBUFFERED_DTYPES = ("int16", "complex64")


def load(folder: Path, settings: Settings) -> FileSession:
    """Opens model.tflite, whose signatures are the entry points."""
    return LiteRtSession(folder, settings)


class LiteRtSession(FileSession):
    """Runs the `Interpreter`, which copies every tensor, or for a large state a `CompiledModel`.

    The latter keeps the state in its buffers, and updates a cache in place. It has no buffers of
    int16 or complex64, and none for an output whose size is known only as the model runs. At the
    first call that needs one, the interpreter takes over.
    """

    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__(folder)
        self._path, self._settings = str(folder / MODEL_FILE), settings
        self._interpreter = self._new_interpreter()
        if settings.pinned_module:
            self._interpreter.allocate_tensors()  # Old releases apply XNNPACK only here.
        self._runners = {n: self._interpreter.get_signature_runner(n) for n in self.layout.entries}
        for runner in self._runners.values():
            runner._interpreter_wrapper = _KeepingScalars(runner._interpreter_wrapper)
        self._names = {name: self._tensor_names(name) for name in self.layout.entries}
        is_large = sum(leaf.nbytes for leaf in self.state) >= MIN_BUFFERED_BYTES
        # A call may write such a leaf with no error, and nothing could then read it back.
        is_readable = all(leaf.dtype not in _UNBUFFERED_DTYPES for leaf in self.layout.state)
        self.copies_state = not (is_large and is_readable) or bool(settings.pinned_module)
        self._compiled: Any = None
        self._called: set[str] = set()

    def execute(self, entry: str, tensors: list[Any]) -> Sequence[Any]:
        if not self.copies_state:
            try:
                return self._run_compiled(entry, tensors)
            except (RuntimeError, ValueError):
                self._compiled, self.copies_state = None, True
        return self._interpret(entry, tensors)

    def facts(self) -> Facts:
        interpreter = self._interpreter
        if not self.copies_state:  # A `CompiledModel` does not tell.
            interpreter = self._new_interpreter()
            interpreter.allocate_tensors()
        return Facts("XNNPACK", delegated=_delegated_share(interpreter))

    def _new_interpreter(self) -> Any:
        module = importlib.import_module(self._settings.pinned_module or _INTERPRETER)
        kinds = module.OpResolverType
        kind = kinds.AUTO if self._settings.xnnpack else kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        return module.Interpreter(
            self._path, num_threads=self._settings.threads, experimental_op_resolver_type=kind
        )

    def _tensor_names(self, entry: str) -> tuple[Sequence[str], Sequence[str]]:
        """The names of the inputs and outputs in the model's order. The interpreter sorts them."""
        if not self.layout.is_plain:
            return self.layout.entries[entry].inputs, self.layout.entries[entry].outputs
        indices = self._interpreter._get_full_signature_list()[SIGNATURE]

        def in_order(side: str, details: Sequence[Any]) -> list[str]:
            if self._settings.numbered:
                return [f"{side}_{number}" for number in range(len(indices[f"{side}s"]))]
            places = [tensor["index"] for tensor in details]
            return sorted(indices[f"{side}s"], key=lambda n: places.index(indices[f"{side}s"][n]))

        return (
            in_order("input", self._interpreter.get_input_details()),
            in_order("output", self._interpreter.get_output_details()),
        )

    def _interpret(self, entry: str, tensors: list[Any]) -> list[Any]:
        import numpy as np

        run, (inputs, outputs) = self._runners[entry], self._names[entry]
        try:
            found = run(**{name: np.asarray(x) for name, x in zip(inputs, tensors)})
        except ValueError as error:
            # The model has run, but the Python interpreter cannot read a tensor with no elements.
            details = run.get_output_details()
            has_empty = any(0 in y["shape"] for y in details.values())
            if not (has_empty and "Invalid tensor size" in str(error)):
                raise
            found = {
                name: np.zeros(y["shape"], y["dtype"])
                if 0 in y["shape"]
                else self._interpreter.get_tensor(y["index"])
                for name, y in details.items()
            }
        return [found[name] for name in outputs]

    def _run_compiled(self, entry: str, tensors: list[Any]) -> list[Any]:
        import numpy as np

        model, layout = self._compiled_model(), self.layout.entries[entry]
        declared = {} if entry in self._called else model.get_output_tensor_details(entry)
        self._called.add(entry)
        inputs = {name: self._buffer(entry, name, x) for name, x in zip(layout.inputs, tensors)}
        shared = {layout.written_tensors[i]: layout.read_tensors[i] for i in layout.in_place}
        outputs = {
            name: inputs[shared[name]]
            if name in shared
            else model.create_output_buffer_by_name(entry, name)
            for name in layout.outputs
        }
        # LiteRT would write past the end of a buffer whose size did not follow the inputs'.
        for name in declared.keys() & layout.varying:
            if outputs[name].get_tensor_details()["shape"] == declared[name]["shape"]:
                raise ValueError(f"The size of {name} is not known beforehand.")
        model.run_by_name(entry, inputs, outputs)
        found = model.get_output_tensor_details(entry)
        results = [
            BufferedArray(y, found[n]["shape"], found[n]["dtype"]) for n, y in outputs.items()
        ]
        own = len(layout.own_outputs)
        return [*map(np.asarray, results[:own]), *results[own:]]

    def _compiled_model(self) -> Any:
        from ai_edge_litert.compiled_model import CompiledModel, CpuOptions, Options

        if self._compiled is None:
            options = Options(cpu_options=CpuOptions(num_threads=self._settings.threads or 1))
            self._compiled = CompiledModel.from_file(self._path, options=options)
        return self._compiled

    def _buffer(self, entry: str, name: str, x: Any) -> Any:
        """The buffer that holds an input: the state's own, or a new one."""
        import numpy as np

        if isinstance(x, BufferedArray):
            return x.buffer
        buffer = self._compiled.create_input_buffer_by_name(entry, name)
        if tuple(buffer.get_tensor_details()["shape"]) != x.shape:
            self._compiled.resize_input_tensor_by_name(entry, name, x.shape)
            buffer = self._compiled.create_input_buffer_by_name(entry, name)
        buffer.write(np.asarray(x))
        return buffer


class _KeepingScalars:
    """Keeps a signature's runner from resizing a scalar.

    The Python wrapper crashes on that in the aarch64 wheels, and in ai-edge-litert 1.0.
    """

    def __init__(self, wrapper: Any) -> None:
        self._wrapper = wrapper

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wrapper, name)

    def ResizeInputTensor(self, index: int, shape: Any, *more: Any) -> None:
        if shape.size:
            self._wrapper.ResizeInputTensor(index, shape, *more)


@dataclass(frozen=True)
class BufferedArray:
    """An array in one of LiteRT's buffers. NumPy gets a copy."""

    buffer: Any
    shape: Sequence[int]
    dtype: str

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.buffer.read(math.prod(self.shape), self.dtype).reshape(self.shape)


def _delegated_share(interpreter: Any) -> float:
    """The share of the first subgraph's operators that a delegate has taken."""
    ops = interpreter._get_ops_details()
    makers = {int(y): op for op in ops if op["op_name"] != "DELEGATE" for y in op["outputs"]}
    taken = set()
    for part in (op for op in ops if op["op_name"] == "DELEGATE"):
        given, pending = set(map(int, part["inputs"])), list(map(int, part["outputs"]))
        while pending:
            tensor = pending.pop()
            if tensor in makers and tensor not in given and makers[tensor]["index"] not in taken:
                taken.add(makers[tensor]["index"])
                pending += map(int, makers[tensor]["inputs"])
    return len(taken) / max(1, sum(op["op_name"] != "DELEGATE" for op in ops))
