"""Writing results.json as strict JSON, and validating it as it is read."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import sys
from collections import Counter
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from jaxcross.reports.errors import ReportError
from jaxcross.reports.files import read_text
from jaxcross.reports.results import (
    FORMAT_VERSION,
    CellResult,
    ConverterInfo,
    ExampleInfo,
    Results,
)
from jaxcross.reports.upgrade import upgraded
from jaxcross.reports.words import count

if TYPE_CHECKING:
    from pydantic import TypeAdapter

RESULTS_FILE = "results.json"
REPORT_FILE = "convert_models_results.md"
HTML_FILE = "convert_models_results.html"
DETAILS_FOLDER = "details"
MAX_CELLS = 1_000_000
REQUIRED = ("format_version", "cells")

Record = TypeVar("Record", Results, CellResult)


def dumps(results: Results) -> str:
    """The text of results.json."""
    return json.dumps(_plain(results), indent=1, allow_nan=False) + "\n"


def cell_to_json(cell: CellResult) -> dict[str, Any]:
    """Converts a cell to the JSON that results.json has for it."""
    data: dict[str, Any] = _plain(cell)
    return data


def cell_from_json(data: object) -> CellResult:
    """The inverse of `cell_to_json`. Raises `ReportError` if `data` is no cell."""
    return _validate(CellResult, data)


def load(path: Path | str, name: str | None = None) -> Results:
    """Reads a results file, which messages call `name`. Refuses one that is damaged or too new."""
    text = read_text(Path(path), "results file")
    try:
        results = _validate(Results, _of_this_format(parse_json(text)))
        return upgraded(_with_rows_and_columns(results))
    except ReportError as error:
        raise ReportError(f"Cannot use {name or path} as a results file: {error}") from error


def parse_json(text: str) -> Any:
    """Strict JSON: no NaN, and no key twice in one object."""
    if not text.strip():
        raise ReportError("it is empty.")
    try:
        return json.loads(
            text, object_pairs_hook=_object, parse_constant=_finite, parse_float=_finite
        )
    except ReportError:
        raise
    except ValueError as error:
        raise ReportError(f"it is not JSON, or is cut short ({error}).") from error
    except RecursionError:
        raise ReportError("it is nested too deeply.") from None


def json_schema() -> dict[str, Any]:
    """The JSON Schema of results.json."""
    schema = _adapter(whole_run=True).json_schema()
    schema["properties"]["format_version"] = {"const": FORMAT_VERSION}
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **schema, "required": list(REQUIRED)}


def _plain(value: Any, optional: bool = False) -> Any:
    """Converts a record to JSON's types. A number that is not finite is null where allowed."""
    if isinstance(value, str):  # A log may hold bytes that were never valid text.
        return value.encode(errors="backslashreplace").decode()
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return {f.name: _plain(getattr(value, f.name), f.default is None) for f in fields}
    if hasattr(value, "item") and isinstance(value.item(), int):
        return value.item()  # As a float, NumPy's boolean or integer would not load again.
    if math.isfinite(value):
        return float(value)
    return None if optional else sys.float_info.max


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        _refuse_doubles("the key", (key for key, _ in pairs))
    return result


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ReportError(f"it holds {text[:20]}, which is not a finite number.")
    return number


def _refuse_doubles(what: str, items: Iterable[Hashable]) -> None:
    for item, times in Counter(items).items():
        if times > 1:
            raise ReportError(f"{what} {item!r} is in it more than once.")


def _of_this_format(data: Any) -> Any:
    if not isinstance(data, dict) or "format_version" not in data:
        raise ReportError("it has no format_version. Give the results.json of a run.")
    version = data["format_version"]
    if type(version) is not int or version < 1:
        raise ReportError("its format_version is not a whole number from 1 up.")
    if version > FORMAT_VERSION:
        raise ReportError(
            f"it has format version {version}, and this jaxcross reads up to {FORMAT_VERSION}. "
            "Upgrade jaxcross."
        )
    if "cells" not in data:
        raise ReportError("it has no cells. Give the results.json of a run.")
    return data


@functools.cache
def _adapter(whole_run: bool) -> TypeAdapter[Any]:
    from pydantic import TypeAdapter

    return TypeAdapter(Results if whole_run else CellResult)


def _validate(kind: type[Record], data: object) -> Record:
    from pydantic import ValidationError

    adapter = _adapter(whole_run=kind is Results)
    try:
        # Only from JSON does strict mode take a list for a tuple and an object for a record.
        record: Record = adapter.validate_json(json.dumps(data), strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        if "recursion limit" in first["msg"]:
            raise ReportError("it is nested too deeply.") from None
        place = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in first["loc"])
        found = "" if first["type"] == "missing" else f", found {first['input']!r:.60}"
        raise ReportError(f"{place.lstrip('.') or 'top level'}: {first['msg']}{found}.") from None
    except RecursionError:
        raise ReportError("it is nested too deeply.") from None
    return record


def _with_rows_and_columns(results: Results) -> Results:
    """Adds the rows and columns that only the cells name, and notices cells that are lost."""
    _refuse_doubles("the cell", ((cell.example, cell.converter) for cell in results.cells))
    _refuse_doubles("the example", (row.name for row in results.examples))
    _refuse_doubles("the converter", (column.name for column in results.converters))
    rows = {row.name: row for row in results.examples}
    columns = {column.name: column for column in results.converters}
    for cell in results.cells:
        rows.setdefault(cell.example, ExampleInfo(cell.example))
        columns.setdefault(cell.converter, ConverterInfo(cell.converter))
    if len(rows) * len(columns) > MAX_CELLS:
        raise ReportError(f"its table would have over {MAX_CELLS:,} cells.")
    shard = results.run.shard
    if shard and not 1 <= shard.index <= shard.count <= MAX_CELLS:
        raise ReportError(f"there is no shard {shard.index}/{shard.count}.")
    if results.complete and (lost := len(rows) * len(columns) - len(results.cells)):
        reason = f"The results file lacks {count(lost, 'cell')}."
        results = dataclasses.replace(results, complete=False, incomplete_reason=reason)
    return dataclasses.replace(
        results, examples=tuple(rows.values()), converters=tuple(columns.values())
    )
