"""Digests of source code that are the same in every checkout, whatever its folder or line ends."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

from jaxcross.harness.catalog.imports import import_root, users_modules
from jaxcross.harness.catalog.local_sources import find_sources
from jaxcross.harness.catalog.sources import Sources
from jaxcross.harness.digests import digest_of
from jaxcross.harness.tracebacks import PACKAGE

# Enough to tell an edit from none, and short enough to list for every file.
DIGITS = 16
_CODE = (".py", ".js", ".mjs", ".cjs")


def digest_code(files: Iterable[Path]) -> str:
    """Returns one digest of the files' contents, whatever their order. Empty if there are none."""
    digests = sorted(filter(None, map(_digest, files)))
    return digest_of(digests)[:DIGITS] if digests else ""


@functools.cache
def own_code() -> str:
    """Returns the digest of jaxcross's code that decides verdicts, and of its built-in models."""
    files = (file for name in ("harness", "converters") for file in (PACKAGE / name).rglob("*"))
    return digest_code(f for f in files if f.suffix in _CODE and "node_modules" not in f.parts)


def harness_code(harness_file: Path, sources: Sources) -> dict[str, str]:
    """Digests a harness file (first), the files that it imports, and those of `used_code`."""
    try:
        texts = find_sources(harness_file).files
    except (OSError, ImportError, ValueError):  # In an import that may never run.
        texts = {harness_file.name: harness_file.read_bytes()}
    reached = {name: _digest_text(text) for name, text in texts.items()}
    return reached | used_code(harness_file, sources) | reached


def used_code(harness_file: Path, sources: Sources, traced: Iterable[str] = ()) -> dict[str, str]:
    """Digests each `traced` file, and each module of the user's that this worker has imported.

    A file's key is its path from the folder that the harness file would import it from.
    """
    root = import_root(harness_file)
    # Another harness file may have a neighbour of the same name as one of this file's.
    others = [import_root(file.path) for file in sources.files]
    depths = dict.fromkeys(map(Path, traced), 1)
    for name, module in users_modules().items():
        path = Path(str(module.__file__))
        depths[path] = name.count(".") + (2 if path.stem == "__init__" else 1)
    found = {}
    for path, depth in depths.items():
        if path.suffix != ".py" or path.is_relative_to(PACKAGE) or not (digest := _digest(path)):
            continue
        if path.is_relative_to(root):
            found[path.relative_to(root).as_posix()] = digest
        elif not any(map(path.is_relative_to, others)):
            found.setdefault("/".join(path.parts[-depth:]), digest)
    return found


@functools.cache
def _digest(path: Path) -> str:
    try:
        return _digest_text(path.read_bytes())
    except OSError:
        return ""


def _digest_text(text: bytes) -> str:
    return hashlib.sha256(text.replace(b"\r\n", b"\n")).hexdigest()[:DIGITS]
