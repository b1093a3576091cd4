"""The folder in which jaxcross keeps what outlasts a run."""

from __future__ import annotations

import os
from pathlib import Path

CACHE_VARIABLE = "JAXCROSS_CACHE_DIR"


def default_cache_dir() -> Path:
    """The user's cache folder for jaxcross."""
    import platformdirs

    chosen = os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("jaxcross")
    return Path(os.path.expanduser(chosen)).absolute()
