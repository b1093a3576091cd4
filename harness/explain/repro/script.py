"""Running a `repro.py`. As a program, this module exits with `DIFFERS` if the outputs differ."""

from __future__ import annotations

import sys
from pathlib import Path

DIFFERS = 17


def outputs_differ(script: Path) -> bool:
    """Runs a script, and says whether its comparison with JAX failed. Other errors are raised."""
    names = {"__name__": "__main__", "__file__": str(script)}
    try:
        exec(compile(script.read_bytes(), script, "exec"), names)
    except AssertionError:
        # Every route leaves the converted model's outputs in `found`. The comparison follows.
        if "found" not in names:
            raise
        return True
    return False


if __name__ == "__main__":
    sys.exit(DIFFERS if outputs_differ(Path(sys.argv[1])) else 0)
