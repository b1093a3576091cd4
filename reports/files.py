"""Reading, writing and naming files."""

from __future__ import annotations

import codecs
import contextlib
import errno
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from jaxcross.reports.errors import ReportError

# Stands in every page and picture of ours, so that only those are ever removed as stale.
SIGNATURE = "<!-- Written by jaxcross. -->"
MAX_INPUT_BYTES = 256 * 2**20


def slug(name: str) -> str:
    """A readable file name or anchor. A hash tells apart names that read the same."""
    words = re.sub(r"[^a-z0-9_]+", "-", name.lower())[:60].strip("-_")
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{words}-{digest}" if words else digest


def read_text(path: Path, what: str) -> str:
    """Reads a user's text file, in an encoding that `decode_text` takes."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_INPUT_BYTES + 1)
    except OSError as error:
        raise ReportError(f"Cannot read the {what} {path}: {error.strerror}.") from error
    if len(data) > MAX_INPUT_BYTES:
        raise ReportError(f"{path} is too large for a {what}: over {MAX_INPUT_BYTES >> 20} MiB.")
    return decode_text(data, path, what)


def decode_text(data: bytes, path: Path | str, what: str) -> str:
    """Decodes a user's text: UTF-8, or UTF-16 with a byte-order mark as PowerShell writes."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ReportError(f"{path}:{line}: not UTF-8 text. Save the {what} as UTF-8.") from error


def write_atomically(path: Path | str, data: str | bytes) -> None:
    """Writes the whole file or leaves it as it was. Makes its folders."""
    write_together({Path(path): data})


def write_together(files: Mapping[Path, str | bytes]) -> None:
    """Replaces the files only once every one of them is on the disk."""
    staged: dict[Path, Path] = {}
    try:
        for path, data in files.items():
            content = data.encode(errors="backslashreplace") if isinstance(data, str) else data
            with writing(path):
                if path.exists() and not path.is_file():
                    # A pipe or /dev/stdout is written to, never replaced. A folder raises.
                    path.write_bytes(content)
                    continue
                target = Path(os.path.realpath(path))
                target.parent.mkdir(parents=True, exist_ok=True)
                part = target.with_name(f".jaxcross-{os.urandom(8).hex()}.part")
                staged[part] = target
                part.write_bytes(content)
                if target.exists():
                    shutil.copymode(target, part)
        for part, target in staged.items():
            with writing(target):
                part.replace(target)
    finally:
        for part in staged:
            with contextlib.suppress(OSError):
                part.unlink()


def check_writable(path: Path) -> None:
    """Raises what `write_atomically` would for want of a place, and leaves nothing behind."""
    with writing(path):
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        if path.is_file() or not path.exists():
            folders = Path(os.path.realpath(path)).parents
            tempfile.TemporaryFile(dir=next(f for f in folders if f.exists())).close()


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns the system's refusal to write `path` into an error for the user."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = "Free some space, or choose another place." if full else "Choose another place."
        raise ReportError(f"Cannot write {path}: {error.strerror or error}. {remedy}") from error


def is_ours(path: Path) -> bool:
    """Whether the file is a page or a picture that jaxcross wrote."""
    if path.is_symlink() or not path.is_file():
        return False
    try:
        return path.read_bytes().rstrip().endswith(SIGNATURE.encode())
    except OSError:
        return False
