"""Where the user's examples and converters come from."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from jaxcross.harness.errors import UsageError

ENTRY_POINT_GROUP = "jaxcross.plugins"


@dataclass(frozen=True)
class HarnessFile:
    """A Python file, and maybe the name of an undecorated function in it that builds a model."""

    path: Path
    function: str | None = None

    @classmethod
    def parse(cls, text: str) -> HarnessFile:
        """Reads `FILE.py` or `FILE.py:FUNCTION`."""
        if re.match(r"\s*[A-Za-z][A-Za-z0-9+.-]*://", text):
            raise UsageError(
                f"--harness_file={text} is a URL. A harness file is code that runs on this "
                "machine, so jaxcross loads it from local paths only. Download it, read it, and "
                "give its path."
            )
        name, colon, function = text.rpartition(":")
        if not colon or "/" in function or os.path.exists(text):
            name, function = text, ""
        path = Path(os.path.expanduser(name))
        if os.path.isdir(path):
            raise UsageError(f"The harness file {name or '.'} is a folder. Give a .py file.")
        if not os.path.isfile(path):
            raise UsageError(f"The harness file {name} does not exist. Check its path.")
        return cls(path.resolve(), function.strip() or None)


@dataclass(frozen=True)
class Sources:
    """What every worker loads before its first task, besides the installed plugins.

    Attributes:
        pickled: A pickled function that registers what the calling program defined itself.
    """

    files: tuple[HarnessFile, ...] = ()
    pickled: Path | None = None
