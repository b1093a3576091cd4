"""Printing styled lines."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TextIO, TypeAlias

from jaxcross.reports import words

# A line is pieces of text, each with its style in rich's words.
Line: TypeAlias = list[tuple[str, str]]


def print_lines(lines: Iterable[Line], stream: TextIO) -> None:
    """Prints styled lines. Whatever they hold stays text, in any encoding."""
    encoding = getattr(stream, "encoding", None) or "utf-8"

    def safe(text: str) -> str:
        return words.printable(text).encode(encoding, "replace").decode(encoding)

    if stream.isatty():
        from rich.console import Console
        from rich.segment import Segment, Segments
        from rich.style import Style

        pieces = [piece for line in lines for piece in (*line, ("\n", ""))]
        segments = [Segment(safe(text), Style.parse(style or "none")) for text, style in pieces]
        Console(file=stream).print(Segments(segments), crop=False, end="")
    else:
        stream.writelines(safe("".join(text for text, _ in line)).rstrip() + "\n" for line in lines)
    stream.flush()
