"""The names of a package's folder, module and arguments, from any text that the user wrote."""

from __future__ import annotations

import re
from collections.abc import Iterable

from jaxcross.converters.signature import unused
from jaxcross.reports.files import slug

_MAX_WORDS_LENGTH = 60


def folder_name(row: str, converter: str) -> str:
    """The folder of one cell's package. No two cells share one."""
    return slug(f"{row}\n{converter}")


def module_name(row: str, converter: str) -> str:
    """The name to import. With dashes for its underscores, also the name to install."""
    name = f"{_words(row) or 'model'}_{_words(converter) or 'package'}"
    return name if name[0].isalpha() and not name.startswith("test") else f"model_{name}"


def module_of(name: str) -> str:
    """The module or namespace of a package that the user has named, less any npm scope."""
    return re.sub(r"[-.]", "_", name.rpartition("/")[2])


def identifiers(names: Iterable[str], reserved: Iterable[str]) -> list[str]:
    """Turns names into identifiers that differ from each other and from the reserved words."""
    taken, found = set(reserved), []
    for name in names:
        word = re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_")
        found.append(unused(word if word.isidentifier() else f"value_{word}", taken))
        taken.add(found[-1])
    return found


def _words(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:_MAX_WORDS_LENGTH].rstrip("_")
