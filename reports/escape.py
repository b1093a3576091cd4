"""Putting names and messages into GitHub's Markdown so that they stay text."""

from __future__ import annotations

import html
import re
from urllib.parse import quote

from jaxcross.reports.files import slug
from jaxcross.reports.words import Phrase, one_line, printable

# An underscore inside a word means nothing, and names are full of them.
_SPECIAL = re.compile(r"[\\`*\[\]~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=^\d)[.)](?= )")


def text(value: str) -> str:
    """Running text on one line."""
    return html.escape(_SPECIAL.sub(r"\\\g<0>", one_line(value)), quote=False)


def code(value: str) -> str:
    """A code span."""
    value = one_line(value) or " "
    ticks = _more_ticks(value, 1)
    return f"{ticks} {value} {ticks}" if "`" in value else f"`{value}`"


def phrase(pieces: Phrase) -> str:
    """Our own words, with names as code spans."""
    return "".join(code(piece) if index % 2 else piece for index, piece in enumerate(pieces))


def block(value: str, language: str = "text") -> str:
    """A fenced block."""
    fence = _more_ticks(value, 3)
    body = printable(value).strip("\n")
    return f"{fence}{language}\n{body}\n{fence}"


def url(path: str) -> str:
    """A link's target, for a file beside the report."""
    return quote(printable(path).lstrip("/"))


def anchor(kind: str, *names: str) -> str:
    """An id in lower case, as GitHub needs, that differs whenever the names do."""
    return f"{kind}-{slug(chr(0).join(names))}"


def _more_ticks(value: str, least: int) -> str:
    longest = max(map(len, re.findall("`+", value)), default=0)
    return "`" * max(longest + 1, least)
