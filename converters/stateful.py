"""A model with state and several entry points, as converters see it."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxcross.converters.base import Arrays
from jaxcross.converters.language import LanguageProgram
from jaxcross.converters.loaders.layout import StreamAxes
from jaxcross.converters.loaders.session import Session
from jaxcross.converters.program import Program

if TYPE_CHECKING:
    from numpy.typing import NDArray


# The name of a plain model's only entry point.
PLAIN = ""


@dataclass(frozen=True)
class StatefulProgram:
    """A row's entry points and their state. A converter gets a plain row as one `Program`.

    Attributes:
        entries: Each takes its own inputs and then the whole state, and returns its own outputs
            and then the whole state.
        state: The initial arrays.
        calibration: Yields calls for a quantiser: an entry's name and all its inputs.
        language: For a `LanguageModel`, the decoder behind its entry points.
        calibration_texts: Gives the prompts in `calibration`, for a language model. They have one
            length.
        stream_axes: The entry points that are fixed at one element of a stream, with its axes.
    """

    name: str
    entries: Mapping[str, Program]
    state: Sequence[NDArray[Any]]
    state_names: Sequence[str]
    calibration: Callable[[], Iterable[tuple[str, Arrays]]] = tuple
    real_calibration: bool = True
    language: LanguageProgram | None = None
    calibration_texts: Callable[[], Sequence[NDArray[Any]]] = tuple
    stream_axes: Mapping[str, StreamAxes] = field(default_factory=dict)

    @property
    def is_plain(self) -> bool:
        """Whether the row is a plain model, with the one entry point `PLAIN`."""
        return PLAIN in self.entries


class KnowsState(abc.ABC):
    """A converter that writes all entry points as one artifact."""

    @abc.abstractmethod
    def convert_stateful(self, program: StatefulProgram, artifact_dir: Path) -> None:
        """Writes the files that would ship, for all entry points, into an empty folder."""

    @abc.abstractmethod
    def load_stateful(self, artifact_dir: Path) -> Session:
        """Loads the files, and returns the model in its initial state."""
