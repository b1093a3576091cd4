"""Reading `--flagfile`, as people write such files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxcross.harness.errors import UsageError
from jaxcross.reports.files import read_text
from jaxcross.reports.former_names import renamed_matches

_CONVERTERS = ("--converters", "-converters")
_MOST_WORDS, _LONGEST_LINE, _DEEPEST = 100_000, 100_000, 20
# A value may hold spaces with no quotes around it. It ends at the next flag or at a comment.
_END = r"(?:(?<!\s)\s++(?:(?=--\w)|#(?:\s.*)?$)|$)"
_FLAG = re.compile(
    r"(?P<name>--?[\w-]+)"
    rf"""(?:(?:\s*=|\s)(?:\s*"(?P<double>[^"]*)"|\s*'(?P<single>[^']*)'|(?P<bare>.*?)))??{_END}"""
)


def expand(words: Sequence[str], within: tuple[Path, ...] = ()) -> list[str]:
    """The words of a command line, with the words of each flag file in its place.

    Args:
        within: The flag files that led to these words.
    """
    expanded: list[str] = []
    remaining = iter(words)
    for word in remaining:
        name, equals, value = word.partition("=")
        if word == "--":
            expanded += [word, *remaining]
        elif name in ("--flagfile", "-flagfile"):
            expanded += _words_of(value if equals else next(remaining, ""), within)
        else:
            expanded.append(word)
        if len(expanded) > _MOST_WORDS:
            raise UsageError(f"The flag files give more than {_MOST_WORDS:,} flags.")
    return expanded


def _words_of(name: str, within: tuple[Path, ...]) -> list[str]:
    if not name.strip():
        raise UsageError("--flagfile needs a file: --flagfile=jaxcross.flags")
    path = Path(os.path.expanduser(name))
    if (real := Path(os.path.realpath(path))) in within:
        raise UsageError(f"The flag file {path} includes itself. Remove that --flagfile line.")
    if len(within) >= _DEEPEST:
        raise UsageError(f"Flag files include each other more than {_DEEPEST} deep, at {path}.")
    lines = enumerate(read_text(path, "flag file").splitlines(), 1)
    words = [word for number, line in lines for word in _split(line, f"{path}:{number}")]
    return expand(list(_with_renamed_columns(words)), (*within, real))


def _with_renamed_columns(words: Sequence[str]) -> Iterator[str]:
    """Adds to `--converters` the columns that its globs matched under their former names."""
    for before, word in zip(["", *words], words, strict=False):
        flag, _, value = (f"{before}={word}" if before in _CONVERTERS else word).partition("=")
        globs = [p.strip() for p in value.split(",") if flag in _CONVERTERS and {*p} & {*"*?["}]
        yield ",".join([word, *(name for glob in globs for name in renamed_matches(glob))])


def _split(line: str, place: str) -> Iterator[str]:
    """The words of one line. A backslash at its end, as in a shell script, means nothing."""
    if len(line) > _LONGEST_LINE:
        raise UsageError(f"{place}: the line is too long, at over {_LONGEST_LINE:,} characters.")
    rest = line.strip().removesuffix("\\").strip()
    if rest.startswith(("#", "//")):
        return
    if rest and not rest.startswith("-"):  # A file, or the value of the flag before it.
        yield rest
        return
    while rest:
        if not (flag := _FLAG.match(rest)):
            raise UsageError(f"{place}: cannot read {rest[:60]!r}. Write a flag as --name=VALUE.")
        bare = flag["bare"] and flag["bare"].strip()
        value = next((x for x in (flag["double"], flag["single"], bare) if x is not None), None)
        yield flag["name"] if value is None else f"{flag['name']}={value}"
        rest = rest[flag.end() :]
