"""Files by location: a local path, or a URL such as `s3://bucket/key`. Only this knows fsspec."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from jaxcross.harness.errors import UsageError

Location: TypeAlias = str | os.PathLike[str]

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_SIGN_IN = {
    "s3": "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE.",
    "gcs": "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS.",
}


@dataclass(frozen=True)
class Entry:
    """A file or a folder. `size` is a file's length in bytes."""

    location: str
    is_folder: bool
    size: int

    @property
    def name(self) -> str:
        """The last part of the location."""
        return PurePosixPath(self.location).name


def is_remote(location: Location) -> bool:
    """Whether the location is a URL, other than a `file://` one."""
    return _protocol(location) not in (None, "file")


def library_for(location: Location) -> str | None:
    """The module that reaches the location's store, if that takes one of jaxcross's extras."""
    extra = _EXTRAS.get(_protocol(location) or "")
    return extra and f"{extra}fs"


def join(folder: Location, name: str) -> str:
    """The location of a name in a folder. `Path` would fold a URL's two slashes into one."""
    return f"{os.fspath(folder).rstrip('/')}/{name}"


def describe(location: Location) -> Entry:
    """Tells whether a location is a file or a folder, and its size."""
    with _explained("read", location):
        if not is_remote(location):
            return _local_entry(_local(location))
        files, path = _open(location)
        return _remote_entry(os.fspath(location).rstrip("/"), files.info(path))


def list_folder(location: Location) -> list[Entry]:
    """Lists a folder's files and folders, in order of name."""
    with _explained("list", location):
        entries = []
        if is_remote(location):
            files, path = _open(location)
            for info in files.ls(path, detail=True):
                # A web console marks a folder with an empty object of the folder's own name.
                if (name := info["name"].rstrip("/")) != path.rstrip("/"):
                    entries.append(_remote_entry(join(location, PurePosixPath(name).name), info))
        else:
            for child in _local(location).iterdir():
                # A running job may rename or delete a file between the listing and this look.
                with contextlib.suppress(FileNotFoundError):
                    entries.append(_local_entry(child))
        return sorted(entries, key=lambda entry: entry.name)


def read_bytes(location: Location, limit: int | None = None) -> bytes:
    """The content of a file, or its first `limit` bytes."""
    with _explained("read", location):
        if not is_remote(location):
            with _local(location).open("rb") as file:
                return file.read(limit)
        files, path = _open(location)
        return bytes(files.cat_file(path, end=limit))


def fetch(location: Location, scratch: Path) -> Path:
    """A copy of a remote file or folder, under its own name in `scratch`; a local one as it is."""
    entry = describe(location)
    if not is_remote(location):
        return _local(location)
    with _explained("download", location):
        files, path = _open(location)
        scratch.mkdir(parents=True, exist_ok=True)
        copy = Path(tempfile.mkdtemp(dir=scratch)) / entry.name
        # One by one, because fsspec's recursive copy reads brackets in a name as a pattern.
        for source in files.find(path) if entry.is_folder else [path]:
            if source.endswith("/"):
                continue
            relative = PurePosixPath(source).relative_to(path) if entry.is_folder else Path()
            if ".." in (entry.name, *relative.parts):
                raise ValueError(f"the name {source!r} leads out of its folder")
            (copy / relative).parent.mkdir(parents=True, exist_ok=True)
            files.get_file(source, str(copy / relative))
        return copy


@contextlib.contextmanager
def local_copy(location: Location) -> Iterator[Path]:
    """Fetches a location into a temporary folder, which is removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="jaxcross-") as scratch:
        yield fetch(location, Path(scratch))


def upload(folder: Path, location: Location) -> None:
    """Copies what a folder holds into a location. Other files there are left alone."""
    with _explained("write to", location):
        if not is_remote(location):
            shutil.copytree(folder, _local(location), dirs_exist_ok=True)
            return
        files, path = _open(location)
        for source in sorted(folder.rglob("*")):
            if source.is_file():
                files.put_file(str(source), join(path, source.relative_to(folder).as_posix()))


def check_writable(folder: Location) -> None:
    """Proves that a remote folder is writable, by adding an empty object and removing it."""
    with _explained("write to", folder):
        files, path = _open(folder)
        probe = join(path, f".jaxcross-{os.urandom(8).hex()}.part")
        files.pipe_file(probe, b"")
    with contextlib.suppress(Exception):  # The right to add is enough for a report.
        files.rm_file(probe)


def _protocol(location: Location) -> str | None:
    match = re.match(r"([A-Za-z][\w+.-]+)://", os.fspath(location))
    return match[1].lower() if match else None


def _local(location: Location) -> Path:
    # A shell leaves the tilde of --flag=~/run alone.
    return Path(os.path.expanduser(os.fspath(location).removeprefix("file://")))


def _local_entry(path: Path) -> Entry:
    return Entry(str(path), path.is_dir(), path.stat().st_size)


def _remote_entry(location: str, info: Mapping[str, Any]) -> Entry:
    return Entry(location, info["type"] == "directory", info.get("size") or 0)


def _open(location: Location) -> tuple[Any, str]:
    import fsspec

    # A training run adds steps while we look, so a remembered listing would be stale.
    files, path = fsspec.url_to_fs(os.fspath(location), use_listings_cache=False)
    return files, path.rstrip("/")


@contextlib.contextmanager
def _explained(action: str, location: Location) -> Iterator[None]:
    """Turns the errors of every kind of store, which share no base class, into a remedy."""
    try:
        yield
    except Exception as error:
        reason = _reason(error, _EXTRAS.get(_protocol(location) or ""))
        raise UsageError(f"Cannot {action} {os.fspath(location)}: {reason}") from error


def _reason(error: Exception, extra: str | None) -> str:
    if isinstance(error, ImportError) and extra:
        return f"its library is missing. In a clone of jaxcross, run: pip install '.[{extra}]'"
    if isinstance(error, FileNotFoundError):
        return "it does not exist. Check the " + ("bucket and the path." if extra else "path.")
    text = (error.strerror if isinstance(error, OSError) else None) or str(error)
    refused = isinstance(error, PermissionError) or re.search(
        r"credential|anonymous caller|forbidden", f"{type(error).__name__} {text}", re.IGNORECASE
    )
    if refused and extra:
        return f"no credentials, or none that give access ({text}). {_SIGN_IN[extra]}"
    return f"{text.rstrip('.') or type(error).__name__}."
