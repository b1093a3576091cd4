"""A baseline's text, cut into one block for each entry.

No TOML library gives an entry's line, and tomlkit (0.15) gathers `[[expect]]` entries that have
a `[[budget]]` between them. Blocks keep both the lines and the order.
"""

from __future__ import annotations

import re
import tomllib
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class TomlBlock:
    """The text from one `[[header]]` to the next. The first block is what precedes them all.

    Attributes:
        line: The number of the block's first line.
        data: The block's text, parsed alone.
    """

    text: str
    line: int
    data: dict[str, Any]

    def line_of(self, key: str) -> int:
        """The line that sets the key or opens its table, or else the block's first."""
        pattern = rf"""^[ \t]*(\[+[ \t]*(\w+\.)?)?["']?{re.escape(key)}["']?[ \t]*[=.\]]"""
        match = re.search(pattern, self.text, re.MULTILINE)
        return self.line + (self.text.count("\n", 0, match.start()) if match else 0)


def split(text: str) -> list[TomlBlock]:
    """Cuts valid TOML into blocks whose texts add up to it."""
    blocks = []
    start, line = 0, 1
    for end in [*(m.start() for m in re.finditer(r"^[ \t]*\[\[", text, re.MULTILINE)), len(text)]:
        try:
            data = tomllib.loads(text[start:end])
        except tomllib.TOMLDecodeError:
            continue  # The brackets stand inside a string or an array.
        blocks.append(TomlBlock(text[start:end], line, data))
        start, line = end, line + text.count("\n", start, end)
    return blocks
