"""Where a cell's file ran, and which of that runtime's hazards the model meets."""

from __future__ import annotations

import abc
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

# The metadata of a `.tflite` file that has its outputs' source lines, by `SUBGRAPH:TENSOR`.
OUTPUT_LINES = "jaxcross.lines"
_SOFTWARE = re.compile(r"swiftshader|llvmpipe|lavapipe|software|basic render", re.IGNORECASE)


@dataclass(frozen=True)
class FileOp:
    """An operator of a file, with the user's line and the modules around it."""

    kind: str
    source: str = ""
    module: str = ""


@dataclass(frozen=True)
class HazardMet:
    """Ops of a model that its runtime can compute otherwise than JAX. `effect` says how."""

    effect: str
    ops: Sequence[FileOp]


@dataclass(frozen=True)
class RunLocation:
    """The device that ran a file. The harness turns this into a cell's `Placement`.

    Attributes:
        delegated: The share of the ops that the adapter ran.
        on_cpu: Each op that the adapter left to the CPU.
        oldest_runtime: The first release of the runtime that can load the file.
        backend: The back end of TensorFlow.js that ran the file.
        emulated: Whether this machine's CPU emulated the device: a GPU, an NPU or another core.
        accelerator: What the adapter is, if it takes ops from the CPU and is not known as a GPU.
        arena_bytes: On a microcontroller, the working memory. `flash_bytes` is the model's size.
        unchecked: Why a part of this could not be found out.
    """

    adapter: str = ""
    gpu: bool = False
    delegated: float | None = None
    on_cpu: Sequence[FileOp] = ()
    oldest_runtime: str = ""
    backend: str = ""
    emulated: bool = False
    accelerator: str = ""
    arena_bytes: int | None = None
    flash_bytes: int | None = None
    unchecked: str = ""

    @property
    def software(self) -> bool:
        """Whether this machine's CPU stood in for the device, so that its times mean nothing."""
        return self.emulated or (self.gpu and bool(_SOFTWARE.search(self.adapter)))


class ReportsLocation(abc.ABC):
    """A converter that can tell where its file ran."""

    @abc.abstractmethod
    def where(self, artifact_dir: Path) -> RunLocation | None:
        """Returns None if unknown. Called before `close`, even if the file did not load."""
