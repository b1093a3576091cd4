"""Writes into a user's folder: under a lock, atomically, and only over jaxcross's own files.

A folder is never moved, swapped or deleted whole. Only the files that jaxcross wrote are touched,
so the user's own stay where they are, whenever the process dies.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import filecmp
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

# Marks a folder as written by jaxcross, and lists the files in it that jaxcross wrote.
MANIFEST = ".jaxcross-files.json"
_STAGING_PREFIX = ".jaxcross-staging-"


class ForeignFolderError(FileExistsError):
    """The destination holds something that jaxcross did not write."""


@contextlib.contextmanager
def replacing(destination: Path) -> Iterator[Path]:
    """Yields an empty folder, whose files replace our earlier ones if the block succeeds.

    Raises:
        ForeignFolderError: `destination` exists, is not empty, and was not made this way. Or a
            new file would take the place of one of the user's.
    """
    check_replaceable(destination)
    destination = Path(os.path.realpath(destination))
    with staging_in(destination) as staging:
        staged = staging / "new"
        staged.mkdir()
        yield staged
        before = check_replaceable(destination)
        now = {path.relative_to(staged).as_posix() for path in staged.rglob("*")}
        for name in sorted(now):
            _check_free(destination / name, name in before, (staged / name).is_dir())
        is_first = not (destination / MANIFEST).exists()
        _write_manifest(destination, before | now, staging)  # In case the install is killed.
        try:
            install(
                {destination / name: staged / name for name in now if (staged / name).is_file()},
                staging,
                [destination / name for name in before - now],
            )
        except BaseException:
            _remove_empty_folders(destination / name for name in now - before)
            _write_manifest(destination, before, staging)
            if is_first:
                (destination / MANIFEST).unlink()
            raise
        _remove_empty_folders(destination / name for name in before - now)
        _write_manifest(destination, now, staging)


def check_replaceable(destination: Path) -> set[str]:
    """Raises unless `replacing` may write there. Returns the files that it wrote there before."""
    if not destination.exists():
        return set()
    if destination.is_dir():
        if all(entry.name.startswith(_STAGING_PREFIX) for entry in destination.iterdir()):
            return set()
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            names = map(PurePosixPath, json.loads((destination / MANIFEST).read_text())["files"])
            return {str(x) for x in names if x.parts and not (x.is_absolute() or ".." in x.parts)}
    raise ForeignFolderError(
        f"{destination} exists and was not made by jaxcross, so it is not replaced. "
        "Move it, or choose another folder."
    )


def check_writable(folder: Path) -> None:
    """Raises the OSError that writing into the folder would, and leaves nothing behind."""
    real = Path(os.path.realpath(folder))
    tempfile.TemporaryFile(dir=next(filter(Path.exists, (real, *real.parents)))).close()


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder, and waits until no other jaxcross writes to it.

    If the block fails, a folder that was made for it is removed again, unless it holds something.
    """
    is_new = not folder.exists()
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            try:
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                _lock(descriptor)
                if not os.path.samestat(os.fstat(descriptor), folder.stat()):
                    continue
            except FileNotFoundError:  # The writer before us failed, and removed it.
                continue
            try:
                yield
            except BaseException:
                _remove_empty_folders([folder] if is_new else [])
                raise
            return


@contextlib.contextmanager
def staging_in(folder: Path) -> Iterator[Path]:
    """Locks a folder, and yields a temporary one inside it, from which files can be renamed."""
    with locked(folder):
        for abandoned in folder.glob(f"{_STAGING_PREFIX}*"):  # Of a writer that was killed.
            shutil.rmtree(abandoned, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=_STAGING_PREFIX) as staging:
            yield Path(staging)


def install(files: Mapping[Path, Path], staging: Path, stale: Iterable[Path] = ()) -> None:
    """Moves staged files to their places, or changes nothing if that fails or is interrupted.

    A file keeps its mode, and a symlink leads to the new content. A single file is replaced in one
    step. Of several, all the old ones go before any new one comes, so that not even SIGKILL leaves
    a model with another's weights.

    Args:
        files: The staged file for each place.
        staging: From `staging_in`.
        stale: Files to remove with the old ones.
    """
    places = {Path(os.path.realpath(place)): file for place, file in files.items()}
    changed = {place: file for place, file in places.items() if not _is_same(place, file)}
    for place in filter(Path.exists, changed):
        shutil.copymode(place, changed[place])
    gone = [path for path in stale if path.is_file()]
    gone += filter(Path.exists, changed if len(changed) > 1 else ())
    moves = [(path, staging / f"old{index}") for index, path in enumerate(gone)]
    moves += [(file, place) for place, file in sorted(changed.items())]
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, target)
    except BaseException:
        # A single new file overwrites the old one, so that move cannot be undone.
        _undo(moves[:-1] if len(changed) == 1 else moves)
        raise
    for path in (*gone, *changed):
        _remove_bytecode(path)


def _undo(moves: Sequence[tuple[Path, Path]]) -> None:
    """Reverses those of the moves that were made."""
    for source, target in reversed(moves):
        if os.path.lexists(target) and not os.path.lexists(source):
            shutil.move(target, source)


def size_of(folder: Path) -> int:
    """The total size, in bytes, of the files in a folder."""
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def _lock(descriptor: int) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except OSError as error:  # Some network and FUSE file systems have no locks.
        if error.errno not in (errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOLCK, errno.EBADF):
            raise


def _check_free(place: Path, is_ours: bool, is_folder: bool) -> None:
    fits = place.is_dir() if is_folder else is_ours and not place.is_dir()
    if os.path.lexists(place) and not fits:
        raise ForeignFolderError(
            f"{place} was not written by jaxcross, and would be replaced. "
            "Move it, or choose another folder."
        )


def _write_manifest(folder: Path, names: Iterable[str], staging: Path) -> None:
    staged = staging / MANIFEST
    staged.write_text(json.dumps({"written_by": "jaxcross", "files": sorted(names)}))
    staged.replace(folder / MANIFEST)


def _is_same(place: Path, file: Path) -> bool:
    filecmp.clear_cache()  # It goes by size and time.
    return place.is_file() and filecmp.cmp(place, file, shallow=False)


def _remove_bytecode(source: Path) -> None:
    """Deletes a source's bytecode, which Python only checks by size and modification second."""
    if source.suffix == ".py":
        for compiled in source.parent.glob("__pycache__/*.pyc"):
            if compiled.name.startswith(f"{source.stem}."):
                compiled.unlink(missing_ok=True)
        _remove_empty_folders([source.parent / "__pycache__"])


def _remove_empty_folders(paths: Iterable[Path]) -> None:
    for path in sorted(paths, reverse=True):
        with contextlib.suppress(OSError):  # It is a file, or holds one.
            path.rmdir()
