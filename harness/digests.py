"""Digests of files and of plain values."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path


def digest_of(*values: object) -> str:
    """SHA-256 over the `repr` of plain values."""
    return hashlib.sha256(repr(values).encode(errors="backslashreplace")).hexdigest()


def digest_files(files: Iterable[str | Path]) -> dict[str, str]:
    """SHA-256 of each file's content, by path. Empty for one that cannot be read."""
    digests = {}
    for file in sorted(map(str, files)):
        try:
            digests[file] = hashlib.sha256(Path(file).read_bytes()).hexdigest()
        except OSError:
            digests[file] = ""
    return digests
