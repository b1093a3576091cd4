"""Turning the names and globs that the user gives into rows and columns."""

from __future__ import annotations

import difflib
import fnmatch
from collections.abc import Sequence

from jaxcross.converters.columns.names import describe_combinations, starts_like_a_column
from jaxcross.harness.catalog.entries import Catalog
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models.example import without_commas
from jaxcross.reports.former_names import renamed_matches


def split_names(text: str) -> list[str]:
    """Splits at commas, except those inside brackets."""
    names, depth = [""], 0
    for character in text:
        depth = max(0, depth + (character in "[(") - (character in "])"))
        if character == "," and not depth:
            names.append("")
        else:
            names[-1] += character
    return [name.strip() for name in names if name.strip()]


def select_rows(catalog: Catalog, patterns: Sequence[str] | None, prefix: str = "") -> list[str]:
    """Returns the rows that match a pattern and the prefix, or with neither the default rows."""
    if patterns is not None:
        rows = _select("example", patterns, catalog.rows)
    elif prefix:
        rows = catalog.rows
    else:
        rows = [row for example in catalog.examples for row in example.default_rows]
    chosen = [row for row in rows if row.startswith((prefix, _as_row_name(prefix)))]
    if chosen:
        return chosen
    if patterns is not None:
        raise UsageError(f"None of the rows in --examples starts with {prefix!r}. Drop one flag.")
    starts = list(dict.fromkeys(row[: len(prefix)] for row in rows))
    raise UsageError(f"No example starts with {prefix!r}. {_hint(prefix, starts)}")


def select_columns(catalog: Catalog, patterns: Sequence[str]) -> list[str]:
    """Returns the converters that match, in the order given. A former name is read as today's."""
    named = [name for text in patterns for name in split_names(text)]
    return _select("converter", patterns, list(catalog.having(named).converters))


def shard_of(rows: Sequence[str], index: int, count: int) -> list[str]:
    """Returns the rows of shard `index` (from 1), which do not depend on the order of loading."""
    dealt = set(sorted(rows)[index - 1 :: count])
    return [row for row in rows if row in dealt]


def unknown(kind: str, name: str, known: Sequence[str]) -> UsageError:
    """Returns the error for a name that does not exist, which suggests the nearest that does."""
    if kind == "converter" and starts_like_a_column(name):
        return no_such_combination(name)
    return UsageError(f"No {kind} matches {name!r}. {_hint(name, known)}")


def no_such_combination(name: str) -> UsageError:
    """The error for a format, precision and runtime that no column has."""
    return UsageError(
        f"There is no column {name!r}. The combinations of FORMAT[+PRECISION][@RUNTIME] are: "
        f"{describe_combinations()}"
    )


def _select(kind: str, patterns: Sequence[str], known: Sequence[str]) -> list[str]:
    """Returns the names that match, in the patterns' order. Every pattern must match one."""
    wanted = [
        part for text in patterns for part in ([text] if text in known else split_names(text))
    ]
    if not wanted:
        raise UsageError(f"--{kind}s is empty. Name at least one, or leave the flag out.")
    chosen: list[str] = []
    for pattern in wanted:
        found = _matches(pattern, known)
        if not found and kind == "converter":
            found = renamed_matches(pattern)
        if not found:
            raise unknown(kind, _as_row_name(pattern), known)
        chosen += found
    return list(dict.fromkeys(chosen))


def _matches(pattern: str, known: Sequence[str]) -> list[str]:
    """Reads a pattern as a name, then as a glob with literal brackets, then as a plain glob."""
    spelled = _as_row_name(pattern)
    for name in (pattern, spelled):
        if name in known:
            return [name]
    globs = [spelled.replace("[", "[[]"), *([] if "[(" in spelled else [pattern])]
    for glob in globs:
        if found := [name for name in known if fnmatch.fnmatchcase(name, glob)]:
            return found
    return []


def _as_row_name(text: str) -> str:
    name, bracket, specs = text.partition("[")
    return name + without_commas(bracket + specs)


def _hint(name: str, known: Sequence[str]) -> str:
    folded = {other.lower(): other for other in known}
    near = [other for other in folded if other.rpartition("/")[2] == name.lower()]
    near += difflib.get_close_matches(name.lower(), folded, n=1)
    guess = f"Did you mean {folded[near[0]]!r}? " if near else ""
    return f"{guess}`jaxcross list` shows every name."
