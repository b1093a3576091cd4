"""Cutting exceptions down to what a reader needs."""

from __future__ import annotations

import functools
import re
import sysconfig
import traceback
from pathlib import Path

PACKAGE = Path(__file__).parent.parent
_MAX_LINES = 12
_MAX_LINE_LENGTH = 400
# Asked now: the first call imports a module, and `is_users_file` runs in a hook of such imports.
_STDLIB = sysconfig.get_path("stdlib")
_LIBRARY_FOLDERS = ("site-packages", "dist-packages")
# JAX appends these to its errors, and they say nothing of the cause.
_BOILERPLATE = re.compile(r"\n-{10,}\nFor simplicity, JAX has removed.*", re.DOTALL)


@functools.cache  # Asked of thousands of modules after each cell.
def is_users_file(filename: str) -> bool:
    """Whether a source file is the user's or a zoo model, not a library's or jaxcross's own."""
    path = Path(filename)
    if path.is_relative_to(PACKAGE):
        return path.is_relative_to(PACKAGE / "harness" / "zoo")
    if not path.is_absolute() or any(folder in path.parts for folder in _LIBRARY_FOLDERS):
        return False
    return not path.is_relative_to(_STDLIB)


def shorten(text: str) -> str:
    """The first lines of a text, each cut to a readable length."""
    lines = [line.rstrip() for line in text.strip().splitlines() if line.strip()]
    if len(lines) > _MAX_LINES:
        left_out = len(lines) - _MAX_LINES + 2
        lines = [*lines[: _MAX_LINES - 4], f"[{left_out} more lines in the log]", *lines[-2:]]
    return "\n".join(
        line if len(line) <= _MAX_LINE_LENGTH else f"{line[:_MAX_LINE_LENGTH]} [...]"
        for line in lines
    )


def users_line(error: BaseException) -> str | None:
    """The innermost `file:line` of the user's code that an exception passed through."""
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return f"{readable(error.filename)}:{error.lineno}"
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users_file(f.filename)]
    return f"{readable(frames[-1].filename)}:{frames[-1].lineno}" if frames else None


def readable(filename: str) -> str:
    """A path relative to jaxcross's package or to the working directory, where it is in one."""
    path = Path(filename)
    for base in (PACKAGE, Path.cwd()):
        if path.is_relative_to(base):
            return str(path.relative_to(base))
    return filename


def describe(error: BaseException) -> str:
    """An exception's type and the start of its message."""
    text = error.msg if isinstance(error, SyntaxError) else _BOILERPLATE.sub("", str(error))
    notes = (_BOILERPLATE.sub("", f"\n{note}") for note in getattr(error, "__notes__", ()))
    head = f"{type(error).__name__}: {text}" if text else type(error).__name__
    return shorten("".join([head, *notes]))


def summarize(error: BaseException) -> str:
    """Describes an exception, and adds the user's line at which it was raised."""
    where = users_line(error)
    return describe(error) + (f"\nRaised at {where}" if where else "")
