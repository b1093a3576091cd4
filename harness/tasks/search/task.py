"""Searching in a cell, before its file is written."""

from __future__ import annotations

import shutil
import time
from dataclasses import replace

from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.converters.stateful import PLAIN
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models.scoring import Scorer
from jaxcross.harness.tasks.conversion import Conversion
from jaxcross.harness.tasks.lossy import HARDLY_SHRANK, metric_of
from jaxcross.harness.tasks.row_store import LoadedRow
from jaxcross.harness.tasks.search.bench import Bench, TriedRecipe
from jaxcross.harness.tasks.search.steps import Search
from jaxcross.harness.tasks.specs import CellSpec
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import Candidate, CellResult, SearchResult, Sensitivity, Status

_MOST_LISTED = 10


def search(spec: CellSpec, row: LoadedRow, conversion: Conversion) -> SearchResult | None:
    """Finds the best recipe, if the cell asks for a search, and leaves it with the converter."""
    started, asked, column = time.monotonic(), spec.column.search, conversion.converter
    if not (asked and isinstance(column, ColumnConverter) and column.column.precision):
        return None
    scorer, whole = _scorer(spec, row), conversion.program
    program = whole.entries[PLAIN] if whole.is_plain else whole
    stage("searching", asked.seconds + spec.timeout)
    draft, folder = column.quantisable(program), spec.folder / "candidate"
    bench = Bench(conversion, draft, scorer, row.reference.tuning, folder, started + asked.seconds)

    def fits(tried: TriedRecipe) -> bool:
        usual = max(HARDLY_SHRANK * tried.float_size, 1.01 * bench.tried[0].size)
        return tried.size <= (asked.max_bytes or usual)

    found = Search(bench, draft.quantiser, fits)
    name = column.column.stem
    found.run(replace(column.recipe_for(draft), example=spec.row.model.example, column=name))
    column.close()
    shutil.rmtree(folder, ignore_errors=True)
    best = found.best()
    column.searched = draft, best.recipe
    errors = {layer: min(error, 1e30) for layer, error in found.errors.items()}
    choices, total = draft.quantiser.choices(best.recipe), sum(errors.values()) or 1
    sensitive = [
        Sensitivity(x.name, x.nodes[0].source.line, errors[x] / total, str(choices[x].precision))
        for x in sorted(errors, key=lambda x: -errors[x])[:_MOST_LISTED]
    ]
    candidates = [
        Candidate(t.title, t.size, t.seconds, t.metric.value, bench.meets(t) and fits(t), t is best)
        for t in bench.tried
        if t.metric
    ]
    stage("converting", spec.timeout)
    return SearchResult(
        best.recipe.to_toml(),
        tuple(candidates),
        tuple(sensitive),
        time.monotonic() - started,
        found.cut_short,
    )


def _scorer(spec: CellSpec, row: LoadedRow) -> Scorer:
    """Raises a UsageError if the row has no metric, or nothing to tune on."""
    if (metric := metric_of(spec, row.model)) is None:
        raise UsageError(
            f"A search needs a metric, and {spec.row.name} has none. Give its harness one, such as "
            "metric=jaxcross.metrics.top1_agreement(max_drop=0.02)."
        )
    if not row.reference.tuning:
        raise UsageError(
            "No batch is left to tune on. A search needs --inputs of at least four batches, or "
            "inputs that vary when they are drawn."
        )
    return Scorer(row.model, metric)


def within_size(spec: CellSpec, result: CellResult) -> CellResult:
    """A file that is larger than a search was allowed does not pass."""
    most = spec.column.search.max_bytes if spec.column.search else None
    if most is None or result.status is not Status.PASS or (result.artifact_bytes or 0) <= most:
        return result
    message = f"The smallest file has {result.artifact_bytes:,} bytes, and the limit is {most:,}."
    return replace(result, status=Status.MISMATCH, message=message, caveats=())
