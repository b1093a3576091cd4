"""The error for input that no report can be made from."""

import difflib
from collections.abc import Iterable


class ReportError(ValueError):
    """A file is bad, or cannot be read or written. The message names cause and remedy."""


class TemplateError(ReportError):
    """The user's template failed as it was rendered."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or all of them if none is near."""
    known = list(choices)
    if nearest := difflib.get_close_matches(word.lower(), known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(known)}."
