"""results.csv: one line for each cell, with its measurements unrounded."""

from __future__ import annotations

import csv
import dataclasses
import io
import math
from pathlib import Path

from jaxcross.reports import matrix
from jaxcross.reports.results import Results, Timing
from jaxcross.reports.words import caveat_lines, cut, one_line

CSV_FILE = "results.csv"
_CELL = ("example", "converter", "status", "cached", "convert_seconds", "artifact_bytes")
_ACCURACY = ("max_abs_error", "error_ratio", "snr_db", "cosine", "top1", "min_snr_db")
_TIMING = tuple(field.name for field in dataclasses.fields(Timing)[:-2])
_METRIC = ("reference", "value", "limit", "margin", "samples")
_MAX_FIELD = 32_000  # Excel's limit for one field is 32,767 characters.


def records(results: Results) -> list[dict[str, object]]:
    """Returns a record for each cell, with the columns of results.csv."""
    return [
        {
            **{name: getattr(cell, name) for name in _CELL},
            "status": cell.status.value,
            **{name: getattr(cell.accuracy, name, None) for name in _ACCURACY},
            **{name: getattr(cell.timing, name, None) for name in _TIMING},
            "message": cell.message,
            "notes": " ".join(cell.notes),
            "caveats": " ".join(caveat_lines(cell)),
            "metric": getattr(cell.metric, "name", None),
            **{f"metric_{name}": getattr(cell.metric, name, None) for name in _METRIC},
        }
        for cell in matrix.by_place(results).values()
    ]


def to_csv(results: Results) -> str:
    """The text of results.csv."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    metric = ("metric", *(f"metric_{name}" for name in _METRIC))
    writer.writerow([*_CELL, *_ACCURACY, *_TIMING, "message", "notes", "caveats", *metric])
    writer.writerows(map(_field, record.values()) for record in records(results))
    return text.getvalue()


def is_ours(path: Path) -> bool:
    """Whether the file is a results.csv that jaxcross wrote."""
    start = ",".join(_CELL).encode()
    return path.is_file() and path.read_bytes().startswith(start)


def _field(value: object) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if not isinstance(value, str):
        return value
    text = cut(one_line(value), _MAX_FIELD)
    # A spreadsheet runs text that starts like a formula. After an apostrophe it stays text.
    return "'" + text if text.startswith(("=", "+", "-", "@")) else text
