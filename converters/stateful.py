"""A model with state and several entry points, as converters see it, and a loaded one."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxcross.converters.base import Arrays, Runner
from jaxcross.converters.layout import EntryLayout, Layout
from jaxcross.converters.program import Program
from jaxcross.converters.signature import Dtypes, carried, restored

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(frozen=True)
class StatefulProgram:
    """One row with state.

    Attributes:
        entries: Each takes its own inputs and then the whole state, and returns its own outputs
            and then the whole state.
        state: The initial arrays.
        calibration: Yields calls for a quantiser: an entry's name and all its inputs.
    """

    name: str
    entries: Mapping[str, Program]
    state: Sequence[NDArray[Any]]
    state_names: Sequence[str]
    calibration: Callable[[], Iterable[tuple[str, Arrays]]] = tuple
    real_calibration: bool = True


class Session(abc.ABC):
    """A loaded model, which carries its own state from call to call.

    Attributes:
        own_seconds: If it is in another process, what the last call took there.
    """

    own_seconds: float | None = None

    @abc.abstractmethod
    def call(self, entry: str, inputs: Arrays) -> Sequence[Any]:
        """Takes the entry point's own inputs, and returns its own outputs."""

    @abc.abstractmethod
    def get_state(self) -> Arrays:
        """A copy of the state, in the model's dtypes."""

    @abc.abstractmethod
    def set_state(self, state: Sequence[NDArray[Any]]) -> None:
        """Replaces it."""

    @abc.abstractmethod
    def reset(self) -> None:
        """Goes back to the initial state."""


class KnowsState(abc.ABC):
    """A converter that writes all entry points as one artifact."""

    @abc.abstractmethod
    def convert_stateful(self, program: StatefulProgram, artifact_dir: Path) -> None:
        """As `convert`."""

    @abc.abstractmethod
    def load_stateful(self, artifact_dir: Path) -> Session:
        """As `load`."""


class FileSession(Session):
    """Runs files that have a `Layout`. It holds the state as its runners return it.

    Attributes:
        runners: For each entry point, a function on the file's own tensors.
    """

    def __init__(self, layout: Layout, runners: Mapping[str, Runner]) -> None:
        self.layout, self.runners = layout, runners
        self.state = [leaf.array() for leaf in layout.state]
        self._dtypes = {name: Dtypes(**entry.dtypes) for name, entry in layout.entries.items()}

    def call(self, entry: str, inputs: Arrays) -> Sequence[Any]:
        dtypes = self._dtypes[entry]
        return dtypes.restore(self.run(entry, self.layout.entries[entry], dtypes.carry(inputs)))

    def run(self, name: str, entry: EntryLayout, inputs: Arrays) -> Sequence[Any]:
        """`call`, on the file's own tensors."""
        outputs = self.runners[name]([*inputs, *(self.state[index] for index in entry.reads)])
        for index, array in zip(entry.writes, outputs[len(entry.own_outputs) :], strict=True):
            self.state[index] = array
        return outputs[: len(entry.own_outputs)]

    def store(self, arrays: Iterable[NDArray[Any]]) -> None:
        """Replaces the state, given as the file's tensors."""
        self.state = [array.copy() for array in arrays]

    def get_state(self) -> Arrays:
        import numpy as np

        return [
            array if leaf.dtype == leaf.real_dtype else restored(array, leaf.real_dtype)
            for leaf, array in zip(self.layout.state, map(np.array, self.state), strict=True)
        ]

    def set_state(self, state: Sequence[NDArray[Any]]) -> None:
        self.store(carried(x, leaf.dtype) for leaf, x in zip(self.layout.state, state, strict=True))

    def reset(self) -> None:
        self.store(leaf.array() for leaf in self.layout.state)
