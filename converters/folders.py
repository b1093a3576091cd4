"""Writing a whole folder at once, over nothing but an earlier folder of ours."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# Marks a folder as ours, and lists the files in it that are.
MANIFEST = ".jaxcross-files.json"
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


class ForeignFolderError(FileExistsError):
    """The destination holds something that jaxcross did not write."""


@contextlib.contextmanager
def replacing(destination: Path) -> Iterator[Path]:
    """Yields an empty folder, which takes the place of `destination` if the block succeeds.

    Files that the user has added to an earlier folder are moved over to the new one.

    Raises:
        ForeignFolderError: `destination` exists, is not empty, and was not made this way.
    """
    check_replaceable(destination)
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".jaxcross-") as scratch:
        staged = Path(scratch, "staged")
        staged.mkdir()
        yield staged
        written = sorted(p.relative_to(staged).as_posix() for p in staged.rglob("*"))
        (staged / MANIFEST).write_text(json.dumps({"written_by": "jaxcross", "files": written}))
        added = list(_added(destination, check_replaceable(destination)))
        for name in added:
            if (staged / name).exists():
                raise ForeignFolderError(
                    f"{destination / name} was not written by jaxcross, and would be replaced. "
                    "Move it, or choose another folder."
                )
        if not destination.exists():
            staged.rename(destination)
            return
        _swap(staged, destination)
        for name in added:
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).rename(destination / name)


def check_replaceable(destination: Path) -> set[str]:
    """Raises unless `replacing` may write there. Returns what it wrote there before."""
    if not os.path.lexists(destination):
        return set()
    if destination.is_dir() and not destination.is_symlink():
        if not any(destination.iterdir()):
            return set()
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            return {MANIFEST, *json.loads((destination / MANIFEST).read_text())["files"]}
    raise ForeignFolderError(
        f"{destination} exists and was not made by jaxcross, so it is not replaced. "
        "Move it, or choose another folder."
    )


def _added(root: Path, ours: set[str], folder: str = "") -> Iterator[str]:
    for entry in (root / folder).iterdir() if root.exists() else ():
        name = str(PurePosixPath(folder, entry.name))
        if name not in ours and entry.name != "__pycache__":
            yield name
        elif name in ours and entry.is_dir() and not entry.is_symlink():
            yield from _added(root, ours, name)


def _swap(new: Path, old: Path) -> None:
    """Exchanges two folders: in one step on Linux, and elsewhere with a way back."""
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    exchange = getattr(libc, "renameat2", None)
    if exchange and not exchange(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(old), _RENAME_EXCHANGE):
        return
    aside = old.rename(new.with_name("replaced"))
    try:
        new.rename(old)
    except BaseException:
        aside.rename(old)
        raise
    aside.rename(new)


def size_of(folder: Path) -> int:
    """The bytes of all its files."""
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
