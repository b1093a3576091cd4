"""Asks Arm's compiler Vela, if it is installed, which ops of a file an Ethos-U NPU would take."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

from jaxcross.converters.messages import few
from jaxcross.converters.placement import FileOp, RunLocation
from jaxcross.converters.runtimes import litert_files

_NPU = "ethos-u55-128"


def program() -> str | None:
    """Finds `vela` in this Python's environment, or on the PATH."""
    folders = sysconfig.get_path("scripts"), *os.get_exec_path()
    return shutil.which("vela", path=os.pathsep.join(folders))


def placement(files: Sequence[Path]) -> RunLocation | None:
    """Compiles the files, and returns the NPU's share of their ops. None if there is no Vela."""
    if not (vela := program()):
        return None
    taken, on_cpu = 0, list[FileOp]()
    for file in files:
        with tempfile.TemporaryDirectory() as folder:
            command = vela, f"--accelerator-config={_NPU}", f"--output-dir={folder}", file
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            count = re.search(r"^NPU operators = (\d+)", done.stdout, re.MULTILINE)
            if done.returncode or not count:
                said = _cause(done.stderr or done.stdout)
                return RunLocation(unchecked=f"Vela cannot compile {file.name} for {_NPU}: {said}")
            compiled = litert_files.opened(next(Path(folder).glob("*.tflite")))
            on_cpu += (op for op in litert_files.operators(compiled) if op.kind != "CUSTOM")
            taken += int(count[1])
    share = taken / max(1, taken + len(on_cpu))
    return RunLocation(f"{_NPU}, by Vela", delegated=share, on_cpu=on_cpu)


def _cause(log: str) -> str:
    """What follows Vela's last `Error:`, or else its last line."""
    _, found, rest = log.rpartition("Error:")
    return few([rest if found else log.strip().rpartition("\n")[2]]) or "It gave no reason."
