"""What a column can tell of where its file ran, and of that runtime's hazards."""

from __future__ import annotations

import abc
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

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
class Where:
    """As `Placement` in a cell's record, with one of `on_cpu` for each op that fell back."""

    adapter: str = ""
    gpu: bool = False
    delegated: float | None = None
    on_cpu: Sequence[FileOp] = ()
    oldest_runtime: str = ""
    backend: str = ""

    @property
    def software(self) -> bool:
        """Whether the CPU stood in for a GPU."""
        return self.gpu and bool(_SOFTWARE.search(self.adapter))


class Placed(abc.ABC):
    """A converter that can tell."""

    @abc.abstractmethod
    def where(self, artifact_dir: Path) -> Where | None:
        """Called before `close`, for any file that was written, even if it did not load."""
