"""The names of a package's folder and module. They keep only letters and digits of a row's."""

from __future__ import annotations

import re

from jaxcross.reports.files import slug

_MAX_WORDS_LENGTH = 60


def folder_name(row: str, converter: str) -> str:
    """The folder of one cell's package. No two cells share one."""
    return slug(f"{row}\n{converter}")


def module_name(row: str, converter: str) -> str:
    """The name to import. With dashes for its underscores, also the name to install."""
    name = f"{_words(row) or 'model'}_{_words(converter) or 'package'}"
    return name if name[0].isalpha() and not name.startswith("test") else f"model_{name}"


def _words(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:_MAX_WORDS_LENGTH].rstrip("_")
