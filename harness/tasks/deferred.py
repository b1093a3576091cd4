"""The tasks that the main process gives to workers, with their types.

Calling one of these functions returns a `Task`, and its body runs in the worker. Each body imports
its own code, so that the main process imports no JAX, no back end and none of the user's code.
"""

from __future__ import annotations

from pathlib import Path

from jaxcross.harness.catalog.sources import Sources
from jaxcross.harness.tasks.specs import (
    BuiltModel,
    CellSpec,
    CheckedCell,
    ColumnSpec,
    ModelSpec,
    RowSpec,
    TracedRow,
)
from jaxcross.harness.workers.protocol import task
from jaxcross.reports.results import CellResult, LineTime, Timing


@task
def start_worker(sources: Sources) -> None:
    """Loads the user's code and JAX."""
    from jaxcross.harness.tasks import start

    start.start_worker(sources)


@task
def start_converter(column: ColumnSpec) -> None:
    """Imports a column's back ends, and starts its runtime."""
    from jaxcross.harness.tasks import start

    start.start_converter(column)


@task
def import_backends(sources: Sources, converter: str) -> str:
    """Imports a column's back ends for `doctor`. Returns the name of its GPU adapter, if any."""
    from jaxcross.harness.tasks import start

    return start.import_backends(sources, converter)


@task
def execution_providers() -> list[str]:
    """Lists the execution providers of the installed ONNX Runtime."""
    from jaxcross.converters.loaders.onnxruntime import installed_providers

    return installed_providers()


@task
def jax_problems(sources: Sources) -> list[str]:
    """Lists what jaxcross cannot do with the installed JAX."""
    from jaxcross.harness.tasks import start

    return start.jax_problems(sources)


@task
def build(spec: ModelSpec, cache_dir: Path | None) -> BuiltModel:
    """Builds a model, and keeps it for the other workers."""
    from jaxcross.harness.tasks import model

    return model.build(spec, cache_dir)


@task
def is_language_model(spec: ModelSpec) -> bool:
    """Calls an example's function, to tell whether it returns a `LanguageModel`."""
    from jaxcross.harness.models.language_model import LanguageModel
    from jaxcross.harness.tasks import model_store

    return isinstance(model_store.build_harness(spec), LanguageModel)


@task
def trace(row: RowSpec) -> TracedRow:
    """Traces a row, and outlines its trials."""
    from jaxcross.harness.tasks import model

    return model.trace(row)


@task
def compute_reference(row: RowSpec, cache_dir: Path | None) -> tuple[str, ...]:
    """Runs JAX on a row's trials and probes. Returns the labels of the trials."""
    from jaxcross.harness.tasks import model

    return model.compute_reference(row, cache_dir)


@task
def check(spec: CellSpec) -> CheckedCell:
    """Converts a row with a column, runs the file, and compares it with the reference."""
    from jaxcross.harness.tasks import cell

    return cell.check(spec)


@task
def review(spec: CellSpec, checked: CheckedCell) -> CellResult:
    """Decides whether a cell's difference from JAX is only rounding."""
    from jaxcross.harness.tasks import review

    return review.review(spec, checked)


@task
def profile(row: RowSpec, column: ColumnSpec, artifact_dir: Path) -> tuple[LineTime, ...]:
    """Finds the source lines that take a converted row's time."""
    from jaxcross.harness.tasks import speed

    return speed.profile(row, column, artifact_dir)


@task
def time_jax(row: RowSpec) -> Timing:
    """Times a row in JAX."""
    from jaxcross.harness.tasks import timing

    return timing.time_jax(row)


@task
def time_artifact(
    row: RowSpec, column: ColumnSpec, artifact_dir: Path
) -> tuple[Timing, tuple[LineTime, ...]]:
    """Times a converted row in its runtime, and then profiles it. The timing is provisional."""
    from jaxcross.harness.tasks import speed, timing
    from jaxcross.harness.workers.child import provisional

    provisional(timed := timing.time_artifact(row, column, artifact_dir))
    return timed, speed.profile(row, column, artifact_dir)
