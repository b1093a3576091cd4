"""Reading a baseline, and saying where and why a bad one is bad."""

from __future__ import annotations

import posixpath
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from jaxcross.reports.errors import ReportError, suggest
from jaxcross.reports.files import read_text
from jaxcross.reports.gate import blocks
from jaxcross.reports.gate.baseline import Baseline, BudgetEntry, ExpectEntry, RowEntry
from jaxcross.reports.results import Status
from jaxcross.reports.signatures import TensorText, parse_leaf


def read_baseline(path: Path, name: str | None = None) -> Baseline:
    """Reads the file. `name` is how messages call it. Raises `ReportError` if it is bad."""
    return parse_baseline(read_text(path, "baseline"), name or str(path))


def parse_baseline(text: str, name: str = "baseline") -> Baseline:
    """Parses a baseline's text. Raises `ReportError`, with the line, if it is bad."""
    try:
        tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        where = re.search(r"at line (\d+)", str(error))
        line = where[1] if where else text.rstrip().count("\n") + 1
        raise ReportError(f"{name}:{line}: not valid TOML: {error}.") from None
    head, *entries = blocks.split(text)
    settings = _fields(head, head.data, _SETTINGS, name)
    expectations, budgets = [], []
    rows: dict[str, RowEntry] = {}
    for block in entries:
        for kind, (table, *_) in _fields(block, block.data, _KINDS, name).items():
            values = _fields(block, table, _KEYS[kind], name)
            for needed in _NEEDED[kind]:
                if not values.keys() & needed:
                    globs = kind != "row" and needed[0] in _SHARED
                    hint = ' "*" matches all.' if globs else ""
                    lack = f"this [[{kind}]] has no {' or '.join(needed)}.{hint}"
                    raise ReportError(f"{name}:{block.line}: {lack}")
            if kind == "row":
                row = RowEntry(line=block.line, **values)
                if (first := rows.setdefault(row.example, row)) is not row:
                    raise ReportError(
                        f"{name}:{block.line}: {row.example} already has a [[row]], at line "
                        f"{first.line}. Remove one."
                    )
                continue
            values["examples"], values["converters"] = (
                values.pop("example"),
                values.pop("converter"),
            )
            if kind == "expect":
                expectations.append(_expectation(block, values, name))
            else:
                budgets.append(BudgetEntry(line=block.line, **values))
    converters = settings.get("converters")
    return Baseline(name, text, converters, tuple(expectations), tuple(budgets), (*rows.values(),))


def _expectation(block: blocks.TomlBlock, values: dict[str, Any], name: str) -> ExpectEntry:
    statuses = values.pop("status", (Status.PASS,))
    if values.get("caveats") and Status.PASS not in statuses:
        raise ReportError(
            f"{name}:{block.line_of('caveats')}: caveats belong to a cell that passes. Remove "
            'them, or add "pass" to the status.'
        )
    return ExpectEntry(line=block.line, statuses=statuses, **values)


def _fields(
    block: blocks.TomlBlock, table: Mapping[str, Any], readers: Mapping[str, _Reader], name: str
) -> dict[str, Any]:
    values = {}
    for key, value in table.items():
        try:
            if key not in readers:
                raise ReportError(f"is no key that can stand here. {suggest(key, readers)}")
            values[key] = readers[key](value)
        except ReportError as error:
            raise ReportError(f"{name}:{block.line_of(key)}: {key} {error}") from None
    return values


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ReportError(f"must be text in quotes, not {value!r:.60}.")
    return value


def _list(value: object) -> tuple[str, ...]:
    return tuple(map(_text, value if isinstance(value, list) else [value]))


def _names(value: object) -> tuple[str, ...]:
    names = _list(value)
    if not names or not all(names):
        raise ReportError("must not be empty.")
    return names


def _statuses(value: object) -> tuple[Status, ...]:
    allowed = [status.value for status in Status if status != Status.UNAVAILABLE]
    for word in _names(value):
        if word == Status.UNAVAILABLE:
            raise ReportError(
                "cannot be 'unavailable', as such a cell checks nothing. Install the back end, "
                "or leave the converter out of --converters."
            )
        if word not in allowed:
            raise ReportError(f"cannot be {word!r}. {suggest(word, allowed)}")
    return tuple(map(Status, _names(value)))


def _caveats(value: object) -> tuple[str, ...]:
    """Reads kinds of caveat. Unknown kinds are accepted, since a later release may add some."""
    kinds = _names(value) if value != [] else ()
    return tuple(dict.fromkeys(kind.strip().lower() for kind in kinds))


def _row_name(value: object) -> str:
    if not (name := _text(value).strip()):
        raise ReportError("must not be empty.")
    # The command line takes a row's shapes with their commas, so people write them here too.
    example, bracket, shapes = name.partition("_[")
    return example + bracket + shapes.replace(",", "")


def _path(value: object) -> str:
    return posixpath.normpath(_names(_text(value).strip())[0].replace("\\", "/"))


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ReportError(f"must be true or false, not {value!r:.60}.")
    return value


def _leaves(value: object) -> tuple[TensorText, ...]:
    leaves = []
    for text in _list(value):
        if (leaf := parse_leaf(text)) is None:
            raise ReportError(
                f"has {text!r:.80}, which is not PATH: DTYPE[SHAPE], such as "
                '"inputs[0]: float32[b, 8]".'
            )
        leaves.append(leaf)
    return tuple(leaves)


def _versions(value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ReportError('must be a table, such as { jax = ">=0.11" }.')
    for library, wanted in value.items():
        try:
            SpecifierSet(_text(wanted))
        except InvalidSpecifier:
            raise ReportError(
                f'has {wanted!r} for {library}, which is no range such as ">=0.11,<0.13".'
            ) from None
    return value


def _number(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e300:
        raise ReportError(f"must be a number, not {value!r:.60}.")
    return value


def _positive(value: object) -> float:
    if (number := _number(value)) <= 0:
        raise ReportError("must be above zero.")
    return number


def _count(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 0:
        raise ReportError(f"must be a whole number from 0 up, not {value!r:.60}.")
    return value


def _bytes(value: object) -> int:
    if isinstance(value, str):
        from pydantic import ByteSize, TypeAdapter, ValidationError

        wrong = ReportError(f'must be bytes or a size such as "2.5 MB", not {value!r:.60}.')
        # pydantic (2.14) reads the start alone, and would take "1,5 MB" for one byte.
        if not re.fullmatch(r"\d+(\.\d+)? ?[A-Za-z]*", value):
            raise wrong
        try:
            value = int(TypeAdapter(ByteSize).validate_python(value))
        except ValidationError:
            raise wrong from None
    return int(_positive(value))


def _entries(value: object) -> list[Any]:
    return value if isinstance(value, list) else _misplaced(value)


def _misplaced(_: object) -> list[Any]:
    raise ReportError("needs a header in double brackets, [[like_this]], above each entry.")


_Reader = Callable[[object], Any]
_KINDS: dict[str, _Reader] = dict.fromkeys(("expect", "budget", "row"), _entries)
_SETTINGS: dict[str, _Reader] = {"converters": _list, **dict.fromkeys(_KINDS, _misplaced)}
_SHARED: dict[str, _Reader] = {
    "example": _names,
    "converter": _names,
    "versions": _versions,
    "reason": _text,
}
_LIMITS: dict[str, _Reader] = {
    "max_artifact_bytes": _bytes,
    "min_snr_db": _number,
    "max_jax_ratio": _positive,
    "max_metric_drop": _number,
    "max_fallbacks": _count,
    "max_arena_bytes": _bytes,
    "max_flash_bytes": _bytes,
}
_KEYS: dict[str, dict[str, _Reader]] = {
    "expect": _SHARED | {"status": _statuses, "caveats": _caveats},
    "budget": _SHARED | _LIMITS,
    "row": {
        "example": _row_name,
        "harness_file": _path,
        "default": _flag,
        "inputs": _leaves,
        "outputs": _leaves,
    },
}
# An entry has at least one key of each group.
_NEEDED: dict[str, list[tuple[str, ...]]] = {
    "expect": [("example",), ("converter",), ("status", "caveats")],
    "budget": [("example",), ("converter",), tuple(_LIMITS)],
    "row": [("example",)],
}
