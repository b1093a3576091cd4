"""Checking cells in this process, by the tasks that workers run."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import jaxcross
from jaxcross.harness.catalog.registry import replace_example
from jaxcross.harness.catalog.sources import Sources
from jaxcross.harness.models.example import Example
from jaxcross.harness.tasks import cell, model, review, start
from jaxcross.harness.tasks.specs import CellSpec, ColumnSpec, ModelSpec, RowSpec
from jaxcross.reports.results import CellResult


@contextlib.contextmanager
def prepared_row(
    name: str, build: Callable[[], Any] | None = None, seed: int = 0, **fields: Any
) -> Iterator[RowSpec]:
    """Computes the reference of a registered example, or of the one that `build` returns.

    Args:
        fields: Further fields of the `RowSpec`.
    """
    sources = Sources()
    start.start_worker(sources)
    if build:
        replace_example(Example(name, build))
    with tempfile.TemporaryDirectory() as folder:
        spec = ModelSpec(sources, name, Path(folder))
        row = replace(RowSpec(name, name, spec, Path(folder), seed, 3), **fields)
        model.build(row.model)
        model.trace(row)
        model.compute_reference(row)
        yield row


def final_result(row: RowSpec, column: str) -> CellResult:
    """Checks a cell, and reviews it if need be."""
    with tempfile.TemporaryDirectory() as folder:
        spec = CellSpec(row, ColumnSpec(row.model.sources, column), Path(folder), timeout=600)
        spec.artifact_dir.mkdir()
        checked = cell.check(spec)
        return review.review(spec, checked) if checked.needs_review else checked.result


def with_state(plain: jaxcross.ModelHarness) -> jaxcross.StatefulHarness:
    """The same model as an entry point, whose state counts the calls."""

    def step(variables: Any, count: Any, *inputs: Any) -> tuple[Any, Any]:
        return count + 1, plain.apply(variables, *inputs)

    entries = {"step": jaxcross.EntryPoint(step, plain.inputs, sample=plain.sample)}
    return jaxcross.StatefulHarness(
        plain.variables, np.int32(0), entries, rtol=plain.rtol, atol=plain.atol
    )
