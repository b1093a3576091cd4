"""Reading a baseline, and saying where and why a bad one is bad."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from jaxcross.reports.errors import ReportError, suggest
from jaxcross.reports.files import read_text
from jaxcross.reports.gate import blocks
from jaxcross.reports.gate.baseline import Baseline, Budget, Expectation
from jaxcross.reports.results import Status


def read_baseline(path: Path, name: str | None = None) -> Baseline:
    """Reads the file. `name` is how messages call it. Raises `ReportError` if it is bad."""
    return parse_baseline(read_text(path, "baseline"), name or str(path))


def parse_baseline(text: str, name: str = "baseline") -> Baseline:
    """As `read_baseline`, from the file's text."""
    try:
        tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        where = re.search(r"at line (\d+)", str(error))
        line = where[1] if where else text.rstrip().count("\n") + 1
        raise ReportError(f"{name}:{line}: not valid TOML: {error}.") from None
    head, *entries = blocks.split(text)
    settings = _fields(head, head.data, _SETTINGS, name)
    expectations, budgets = [], []
    for block in entries:
        for kind, (table, *_) in _fields(block, block.data, _KINDS, name).items():
            values = _fields(block, table, _EXPECT if kind == "expect" else _BUDGET, name)
            for needed in (("example",), ("converter",), _NEEDED[kind]):
                if not values.keys() & needed:
                    hint = ' "*" matches all.' if needed != _NEEDED[kind] else ""
                    lack = f"this [[{kind}]] has no {' or '.join(needed)}.{hint}"
                    raise ReportError(f"{name}:{block.line}: {lack}")
            values["examples"], values["converters"] = (
                values.pop("example"),
                values.pop("converter"),
            )
            if kind == "expect":
                statuses = values.pop("status")
                expectations.append(Expectation(line=block.line, statuses=statuses, **values))
            else:
                budgets.append(Budget(line=block.line, **values))
    return Baseline(name, text, settings.get("converters"), tuple(expectations), tuple(budgets))


def _fields(
    block: blocks.Block, table: Mapping[str, Any], readers: Mapping[str, _Reader], name: str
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
_SETTINGS: dict[str, _Reader] = {"converters": _list, "expect": _misplaced, "budget": _misplaced}
_KINDS: dict[str, _Reader] = {"expect": _entries, "budget": _entries}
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
}
_EXPECT = _SHARED | {"status": _statuses}
_BUDGET = _SHARED | _LIMITS
_NEEDED = {"expect": ("status",), "budget": tuple(_LIMITS)}
