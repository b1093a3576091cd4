"""Telling a failure that came from the machine from one that a converter would repeat."""

from __future__ import annotations

import errno
import os
import re


def _errors(*names: str) -> list[str]:
    """As C, Python and Node word them."""
    return [text for name in names for text in (rf"\b{name}\b", os.strerror(getattr(errno, name)))]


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
        "out of memory",
        r"\bOOM\b",
        "resource_?exhausted",
        "(failed|unable) to allocate",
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
