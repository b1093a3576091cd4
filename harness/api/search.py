"""`search`: the recipe of the smallest file that keeps a model's metric."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jaxcross.harness.api.check import Location, open_callers_run, write_results
from jaxcross.harness.api.data import Data, location_of
from jaxcross.harness.api.export import NAME, row_of
from jaxcross.harness.errors import UsageError
from jaxcross.harness.matrix import destination, searching
from jaxcross.harness.matrix.config import Config, Setting
from jaxcross.harness.models.example import Harness
from jaxcross.harness.models.metric import Metric
from jaxcross.reports.results import CellResult


def search(
    harness: Harness,
    converter: str,
    path: Location,
    polymorphic_shapes: Sequence[Any] | None = None,
    *,
    metric: Metric | None = None,
    data: Data | None = None,
    max_drop: float | None = None,
    max_size: int | None = None,
    time_limit: float = searching.DEFAULT_SECONDS,
    output_dir: Location | None = None,
    seed: int = Config.seed,
    timeout: float = Config.timeout,
    **options: Any,
) -> CellResult:
    """Searches, checks the best file on batches that it has not seen, and writes the recipe.

    Example:
        jaxcross.search(harness, "onnx+int8", "recipe.toml", data="photos.npz")
        jaxcross.export(harness, "model.onnx", precision="int8", recipe="recipe.toml", data=...)

    Args:
        converter: A column with a precision.
        path: Where the recipe goes. It is written only if its file passes.
        max_drop: In the place of the metric's own.
        max_size: Of the file, in bytes.
        time_limit: The seconds after which no recipe is begun.
        output_dir: Where to write the report, with its plots.

    The other arguments are as for `export`.

    Returns:
        The cell's record. If no recipe meets the limit, its status is `mismatch`, and its `search`
        holds the closest.
    """
    if not isinstance(harness, Harness):
        raise UsageError(f"search takes a jaxcross.ModelHarness, not {type(harness).__name__}.")
    place, harness = searching.recipe_path(path), replace(harness, metric=metric or harness.metric)
    if output_dir is not None:
        destination.check_output_dir(os.fspath(output_dir))
    row, variants = row_of(harness, polymorphic_shapes)
    config = Config(
        examples=(row.name,),
        converters=(converter,),
        converter_options=tuple(Setting(converter, key, value) for key, value in options.items()),
        seed=seed,
        timeout=timeout,
        jobs=1,
        search=searching.search_spec(time_limit, max_drop, max_size),
    )
    with (
        location_of(data, "data") as location,
        open_callers_run(replace(config, inputs=location), NAME, harness, variants, {}) as run,
    ):
        searching.check_plan(run.plan)
        run.execute()
        (cell,) = write_results(run.results(), run.ledger.files, output_dir).cells
    searching.deliver(cell, place)
    return cell
