"""The folder in which jaxcross keeps what outlasts a run."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from jaxcross.converters.backends import UnavailableError

CACHE_VARIABLE = "JAXCROSS_CACHE_DIR"


def default_cache_dir() -> Path:
    """The user's cache folder for jaxcross."""
    import platformdirs

    chosen = os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("jaxcross")
    return Path(os.path.expanduser(chosen)).absolute()


def install_once(folder: Path, title: str, install: Callable[[Path], None]) -> Path:
    """Creates a folder once: `install` fills a temporary one, while other workers wait."""
    import filelock

    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{folder}.lock"):
            if not folder.is_dir():
                with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".new-") as staging:
                    (filled := Path(staging, folder.name)).mkdir()
                    install(filled)
                    filled.rename(folder)
    except OSError as error:
        raise UnavailableError(
            f"{title} cannot be installed into {folder} ({error.strerror}). "
            f"Set {CACHE_VARIABLE} to a folder that you can write to."
        ) from error
    return folder
