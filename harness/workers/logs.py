"""Reading workers' logs, which may be huge and may hold any bytes."""

from __future__ import annotations

import re
from pathlib import Path

_MAX_BYTES = 1 << 20
_TAIL_LINES = 12
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# In the stacks that faulthandler prints, the worker's own frames and the list of modules.
_PLUMBING = re.compile(
    r'^(Extension modules: |  File "(<string>|.*/harness/workers/\w+\.py)", line)'
)


def read_log(path: Path) -> str:
    """Reads a log. If it is larger than 1 MiB, the middle is left out."""
    try:
        size = path.stat().st_size
    except FileNotFoundError:
        return ""
    with path.open("rb") as log:
        data = log.read(_MAX_BYTES if size <= _MAX_BYTES else _MAX_BYTES // 2)
        if size > _MAX_BYTES:
            log.seek(size - _MAX_BYTES // 2)
            data += f"\n[{size - _MAX_BYTES} bytes left out]\n".encode() + log.read(_MAX_BYTES // 2)
    return _COLOURS.sub("", data.decode(errors="replace"))


def tail(path: Path) -> str:
    """The last lines that a worker wrote, and then the top of its last stack dump."""
    lines = [line[:300] for line in read_log(path).splitlines() if line.strip()]
    lines = [line for line in lines if not _PLUMBING.match(line)]
    dumps = [i for i, line in enumerate(lines) if line.endswith("(most recent call first):")]
    if not dumps:
        return "\n".join(lines[-_TAIL_LINES:])
    half = _TAIL_LINES // 2
    stack = lines[dumps[-1] + 1 : dumps[-1] + half]
    return "\n".join([*lines[: dumps[0]][-half:], "Stack (most recent call first):", *stack])
