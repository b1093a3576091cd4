"""Runs a compiled module in IREE. It is machine code, for the CPU that `iree.cpu` named."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .session import FileSession, Settings

MODEL_FILE = "model.vmfb"
REQUIREMENTS = {"iree-base-runtime": "=="}


def load(folder: Path, settings: Settings) -> FileSession:
    """Opens model.vmfb."""
    return IreeSession(folder, settings)


class IreeSession(FileSession):
    """Runs the module's `main`, which is its one entry point."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        from iree import runtime

        super().__init__(folder)
        if settings.threads:  # The driver reads this flag when it is first used, once in a process.
            runtime.flags.parse_flags(f"--task_topology_group_count={settings.threads}")
        config = runtime.Config("local-sync" if settings.threads == 1 else "local-task")
        module = runtime.VmModule.mmap(config.vm_instance, str(folder / MODEL_FILE))
        self._main = runtime.load_vm_module(module, config).main

    def execute(self, entry: str, tensors: list[Any]) -> Sequence[Any]:
        results = self._main(*tensors)
        outputs = results if isinstance(results, (list, tuple)) else [results]
        # Copied, as a result is a view of memory that the device owns.
        return [y.to_host().copy() for y in outputs if y is not None]
