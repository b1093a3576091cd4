"""A loaded model, which carries its state from call to call, and what every loader offers."""

from __future__ import annotations

import abc
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from .dtypes import Dtypes, carried, restored
from .layout import SIGNATURE, Layout, by_steps

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(frozen=True)
class Settings:
    """How a runtime opens a file. A loader ignores the fields that its runtime lacks.

    Attributes:
        threads: None leaves the number to the runtime.
        numbered: Whether tensors go by the names `input_0`, `output_0` and so on, and not by their
            order. Other projects' converters reorder tensors, and drop unused inputs.
        float16: Whether a GPU computes in 16 bits.
        xnnpack: Whether LiteRT's interpreter hands the operators that it can to XNNPACK.
        backend: The back end of TensorFlow.js in Node.
        pinned_module: The module to import, if the runtime is a chosen older release.
        provider: ONNX Runtime's execution provider, such as `CUDA`. Empty for the CPU's.
        provider_options: The provider's own options, as pairs of a key and a value.
        profile_dir: If set, the runtime's profiler is on, and keeps any log in this folder.
    """

    threads: int | None = None
    numbered: bool = False
    float16: bool = False
    xnnpack: bool = True
    backend: str = ""
    pinned_module: str = ""
    provider: str = ""
    provider_options: Sequence[tuple[str, str]] = ()
    profile_dir: str = ""


@dataclass(frozen=True)
class Facts:
    """What a runtime tells of where it ran a model.

    Attributes:
        adapter: The GPU's name, or on the CPU that of the kernels, such as `XNNPACK`.
        emulated: Whether the runtime says that its GPU adapter runs on the CPU.
        backend: The back end of a JavaScript runtime.
        delegated: The share of the ops that the adapter took, if the runtime gives it directly.
        log: The lines that the runtime printed as it loaded the model.
        read_back: The kernels of TensorFlow.js that read their operands back from the GPU.
        placed: If an execution provider was chosen, the provider, kind and name of each node.
        arena_bytes: The least working memory in which LiteRT for Microcontrollers loads the model.
    """

    adapter: str = ""
    gpu: bool = False
    backend: str = ""
    delegated: float | None = None
    log: Sequence[str] = ()
    read_back: Sequence[str] | None = None
    emulated: bool = False
    placed: Sequence[tuple[str, str, str]] = ()
    arena_bytes: int | None = None


class Session(abc.ABC):
    """A loaded model, which carries its own state from call to call.

    Attributes:
        own_seconds: If the model is in another process, what the last call took there.
        shows_state: Whether the state can be read and set. A language model's client hides it.
    """

    own_seconds: float | None = None
    shows_state = True

    @abc.abstractmethod
    def call(self, entry: str, inputs: list[NDArray[Any]]) -> Sequence[Any]:
        """Takes the entry point's own inputs, and returns its own outputs."""

    @abc.abstractmethod
    def get_state(self) -> list[NDArray[Any]]:
        """A copy of the state, in the model's dtypes."""

    @abc.abstractmethod
    def set_state(self, state: Sequence[NDArray[Any]]) -> None:
        """Replaces the state."""

    @abc.abstractmethod
    def reset(self) -> None:
        """Goes back to the initial state."""


class FileSession(Session):
    """An artifact's folder, open in a runtime. A loader subclasses this and writes `execute`.

    Attributes:
        state: The leaves in the file's dtypes, as the runtime last returned them.
        note: A remark for the cell on how the model runs, if there is one.
        copies_state: Whether a call copies even the leaves that the file can update in place.
    """

    note = ""
    copies_state = True
    _length = 0  # The tokens of a language model's text so far.

    def __init__(self, folder: Path) -> None:
        self.layout = Layout.read(folder)
        self.state: list[Any] = [leaf.array() for leaf in self.layout.state]
        self._dtypes = {name: Dtypes(**entry.dtypes) for name, entry in self.layout.entries.items()}

    @abc.abstractmethod
    def execute(self, entry: str, tensors: list[Any]) -> Sequence[Any]:
        """Runs an entry point on all its input tensors, and returns all its output tensors."""

    def __call__(self, inputs: list[NDArray[Any]]) -> Sequence[Any]:
        """Calls the one entry point of a plain model."""
        return self.call(SIGNATURE, inputs)

    def call(self, entry: str, inputs: list[NDArray[Any]]) -> Sequence[Any]:
        dtypes, axes = self._dtypes[entry], self.layout.entries[entry].stream_axes
        tensors, step = dtypes.carry(inputs), functools.partial(self.step, entry)
        length = self._length_after(inputs)
        outputs = by_steps(step, tensors, axes) if axes else step(tensors)
        self._length = length
        return dtypes.restore(outputs)

    def _length_after(self, inputs: list[NDArray[Any]]) -> int:
        """Refuses tokens past `max_length`, since a file cannot raise in OpenVINO or on a GPU."""
        if (most := self.layout.max_length) is None:
            return 0
        if (length := self._length + len(inputs[0])) > most:
            raise ValueError(
                f"The text would have {length} tokens, more than the model's max_length of {most}. "
                "Reset the session, or convert the model with a larger max_length."
            )
        return length

    def step(self, entry: str, tensors: list[Any]) -> Sequence[Any]:
        """Runs an entry point on its own tensors, as the file has them, and updates the state."""
        layout = self.layout.entries[entry]
        outputs = self.execute(entry, [*tensors, *(self.state[index] for index in layout.reads)])
        own = len(outputs) - len(layout.writes)
        for index, tensor in zip(layout.writes, outputs[own:]):
            self.state[index] = tensor
        return outputs[:own]

    def read_state(self) -> list[NDArray[Any]]:
        """A copy of the state, as the file's tensors."""
        import numpy as np

        return [np.asarray(leaf).copy() for leaf in self.state]

    def write_state(self, tensors: Iterable[NDArray[Any]]) -> None:
        """Replaces the state, given as the file's tensors."""
        self.state = [tensor.copy() for tensor in tensors]

    def get_state(self) -> list[NDArray[Any]]:
        return [
            tensor if leaf.dtype == leaf.real_dtype else restored(tensor, leaf.real_dtype)
            for leaf, tensor in zip(self.layout.state, self.read_state())
        ]

    def set_state(self, state: Sequence[NDArray[Any]]) -> None:
        self.write_state(carried(x, leaf.dtype) for leaf, x in zip(self.layout.state, state))
        self._length = int(state[-1]) if self.layout.max_length else 0

    def reset(self) -> None:
        self._length = 0
        self.write_state(leaf.array() for leaf in self.layout.state)

    def facts(self) -> Facts:
        """Asks the runtime where the model has run."""
        return Facts()

    def close(self) -> None:
        """Frees what the garbage collector cannot, such as a model in another process."""


class Loader(Protocol):
    """What each loader's module defines.

    Attributes:
        MODEL_FILE: The name of a plain model's file in its artifact.
        REQUIREMENTS: The distributions that a package needs, each with the operator that ties it
            to the release that was checked.
    """

    __name__: str
    __file__: str | None
    MODEL_FILE: str
    REQUIREMENTS: dict[str, str]

    def load(self, folder: Path, settings: Settings) -> FileSession:
        """Opens an artifact's folder, with state or without."""
