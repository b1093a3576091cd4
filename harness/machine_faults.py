"""Telling a failure that came from the machine from one that a converter would repeat."""

from __future__ import annotations

import errno
import os
import re


def _errors(*names: str) -> list[str]:
    """Patterns for the named `errno` codes, as C, Python and Node word them."""
    codes = [getattr(errno, name) for name in names]
    words = (*names, *map(os.strerror, codes), *(f"Errno {code}" for code in codes))
    return [rf"\b{text}\b" for text in words]


_SIGNS = {
    "a full or failing disk": _errors("ENOSPC", "EDQUOT", "EFBIG", "EIO"),
    "too many open files": _errors("EMFILE", "ENFILE"),
    "too many processes or threads": [
        *_errors("EAGAIN"),
        "can't start new thread",
        r"pthread_create\W+failed",
    ],
    "too little memory": [
        *_errors("ENOMEM"),
        "MemoryError",
        "bad_alloc",
        "(out of|not enough|insufficient) memory",
        r"\bOOM\b",
        "resource_?exhausted",
        # LiteRT fails to allocate tensors whenever it cannot prepare an operation.
        "(failed to|unable to|can't|could not) allocate(?! tensors)",
        "allocation failed",
        "failed to map segment",
        r"\bSIGKILL\b",
        r"(status|code) (-9|137)\b",
    ],
}
_PATTERNS = {cause: re.compile("|".join(signs), re.IGNORECASE) for cause, signs in _SIGNS.items()}


def machine_fault(*texts: str) -> str | None:
    """What the machine lacked, if messages, tracebacks or logs show it."""
    text = "\n".join(texts)
    return next((cause for cause, pattern in _PATTERNS.items() if pattern.search(text)), None)
