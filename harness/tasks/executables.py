"""What XLA has compiled for building models and for references, kept between runs.

Every run builds each model to see whether it has changed, and a Flax `init` spends five sixths
of its time compiling. JAX keys each executable on its program. Its own store has no checksum,
does not write atomically and never mends an entry, so this one stands in for it.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import platform
from collections.abc import Iterator
from pathlib import Path

from jaxcross.converters.backends import LostFeatureError
from jaxcross.harness.digests import digest_of
from jaxcross.harness.workers.machine import cpu_facts
from jaxcross.reports.errors import ReportError
from jaxcross.reports.files import write_atomically

ENTRY_PATTERN = "[0-9a-f]" * 64 + ".xla"
# An executable holds its program's constants, and large ones are slow to compress.
MAX_CONSTANT_BYTES = 1 << 20
_MAX_ENTRY_BYTES = 16 << 20
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder_in(cache_dir: Path) -> Path:
    """The folder of executables in a cache. Each user has their own, since the entries are run."""
    return cache_dir / f"compiled-{os.getuid()}"


class Executables:
    """A folder of entries, with the methods that JAX asks of a compilation cache."""

    def __init__(self, folder: Path) -> None:
        self._path = folder

    def get(self, key: str) -> bytes | None:
        """The entry, unless there is none or it is damaged."""
        path = self._file(key)
        with contextlib.suppress(OSError):
            content = path.read_bytes()
            value = content[_CHECKSUM_BYTES:]
            if content[:_CHECKSUM_BYTES] == _checksum(path, value):
                os.utime(path)  # The size cap drops what was used longest ago.
                return value
        return None

    def put(self, key: str, value: bytes) -> None:
        """Keeps an entry if it can. The cache of cells tells the user when it cannot write."""
        if len(value) <= _MAX_ENTRY_BYTES:
            path = self._file(key)
            with contextlib.suppress(ReportError):
                write_atomically(path, _checksum(path, value) + value)

    def _file(self, key: str) -> Path:
        from jaxcross.harness.models import settings

        return self._path / f"{digest_of(key, _machine(), settings.current())}.xla"


@contextlib.contextmanager
def kept_in(cache_dir: Path | None) -> Iterator[None]:
    """Has JAX reuse and keep what it compiles, unless it has a cache of the user's own."""
    import jax

    from jaxcross.converters.jax_compat import compiling_into

    with contextlib.ExitStack() as stack:
        users_own = jax.config.values.get("jax_compilation_cache_dir")
        if cache_dir and not users_own and _private(folder_in(cache_dir)):
            with contextlib.suppress(LostFeatureError):  # JAX then compiles afresh.
                stack.enter_context(compiling_into(Executables(folder_in(cache_dir))))
        yield


def _private(folder: Path) -> bool:
    """Makes the folder, and says whether this user alone can write to it."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.lstat()
    except OSError:
        return False
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


def _checksum(path: Path, value: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + value).digest()


@functools.cache
def _machine() -> str:
    return digest_of(platform.machine(), cpu_facts(), os.getenv("PJRT_NPROC"))
