"""The checks and the output that `jaxcross search` and `jaxcross.search` share."""

from __future__ import annotations

import math
import os
from pathlib import Path

from jaxcross.converters.columns.names import listed_columns
from jaxcross.harness.errors import UsageError
from jaxcross.harness.matrix.plan import Plan
from jaxcross.harness.tasks.specs import SearchSpec
from jaxcross.reports import files
from jaxcross.reports.results import CellResult, Status

DEFAULT_SECONDS = 180.0


def search_spec(seconds: float, max_drop: float | None, max_bytes: int | None) -> SearchSpec:
    """The limits of a search. Raises a UsageError for a number that makes no sense."""
    if not 0 < seconds < math.inf:
        raise UsageError(f"The time limit must be a number of seconds above 0, not {seconds}.")
    if max_drop is not None and not 0 <= max_drop < math.inf:
        raise UsageError(f"max_drop must be a number, 0 or more, not {max_drop}.")
    if max_bytes is not None and max_bytes <= 0:
        raise UsageError(f"max_size must be a number of bytes above 0, not {max_bytes}.")
    return SearchSpec(seconds, max_drop, max_bytes)


def recipe_path(location: str | os.PathLike[str]) -> Path:
    """The path to write a recipe to. Raises a UsageError if it cannot be written."""
    path = Path(os.path.expanduser(location))
    if path.suffix.lower() != ".toml" or "://" in os.fspath(location):
        raise UsageError(f"A recipe is a .toml file on this machine, not {os.fspath(location)!r}.")
    files.check_writable(path)
    return path


def check_plan(plan: Plan) -> None:
    """Raises a UsageError unless the plan has one cell, and its column takes a recipe."""
    plan.require_one_row("A search")
    entries = [column.entry for column in plan.columns]
    if len(entries) != 1 or not ((column := entries[0].column) and column.precision):
        able = [column.name for column in listed_columns() if column.precision]
        raise UsageError(f"A search is for one of these converters: {', '.join(able)}.")


def deliver(cell: CellResult, path: Path) -> bool:
    """Writes the recipe if its file passed, and says whether it did."""
    if cell.status is Status.PASS and cell.search:
        files.write_atomically(path, cell.search.recipe)
    return cell.status is Status.PASS
