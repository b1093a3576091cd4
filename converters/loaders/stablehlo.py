"""Runs a serialised `jax.export.Exported` in XLA, which comes with JAX."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .session import FileSession, Settings

MODEL_FILE = "model.jaxexport"
REQUIREMENTS = {"jax": ">=", "absl-py": ">=", "flatbuffers": ">="}


def load(folder: Path, settings: Settings) -> FileSession:
    """Opens model.jaxexport. XLA sizes its thread pool once in a process, so no setting applies."""
    return StableHloSession(folder)


class StableHloSession(FileSession):
    """Runs the exported function, which is the one entry point."""

    def __init__(self, folder: Path) -> None:
        import jax

        super().__init__(folder)
        exported = jax.export.deserialize(bytearray((folder / MODEL_FILE).read_bytes()))
        self._call = jax.jit(exported.call)
        # The program runs only on the platform that it was exported for, and JAX may prefer a GPU.
        self._device = jax.local_devices(backend=exported.platforms[0])[0]

    def execute(self, entry: str, tensors: list[Any]) -> Sequence[Any]:
        import jax

        # Without x64, JAX would narrow 64-bit arrays. The program's own dtypes are fixed.
        with jax.default_device(self._device), jax.enable_x64(True):
            return list(jax.device_get(self._call(*tensors)))
