"""Starting a new Python interpreter, for a worker or for the fork server."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

WORKER_VARIABLE = "JAXCROSS_WORKER"  # Set in the environment of every worker.

# The variables that the system, Python, NumPy, SciPy or JAX read once, as they are loaded.
_READ_AT_IMPORT = (
    *("LD_", "MALLOC_", "PYTHON", "LANG", "LC_"),
    *("NPY_", "NUMPY_", "SCIPY_", "OMP_", "OPENBLAS_", "MKL_"),
    *("JAX_", "XLA_", "TF_CPP_"),
)
# The interpreter takes the main process's import path, and its cores before any pool is sized.
_BOOTSTRAP = """
import os, sys
descriptor, cores, *sys.path[:] = sys.argv[1:]
del sys.argv[1:]
if cores and hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-int(cores):])
from {serve.__module__} import {serve.__name__} as serve
serve(int(descriptor))
"""


def start_interpreter(
    serve: Callable[[int], None],
    descriptor: int,
    log: Path,
    env: Mapping[str, str],
    cores: int | None = None,
) -> subprocess.Popen[bytes]:
    """Starts a process that calls `serve(descriptor)`, on that many cores if `cores` is given."""
    source = _BOOTSTRAP.format(serve=serve)
    with log.open("ab") as output:
        return subprocess.Popen(
            [sys.executable, "-uc", source, str(descriptor), str(cores or ""), *map(str, sys.path)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=env,
            pass_fds=[descriptor],
            start_new_session=True,  # Ctrl-C reaches the main process alone.
        )


def import_time_variables(env: Mapping[str, str]) -> frozenset[tuple[str, str]]:
    """The part of an environment that has no effect if it is set after JAX's import."""
    return frozenset(item for item in env.items() if item[0].startswith(_READ_AT_IMPORT))
