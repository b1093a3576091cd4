"""Converting a model in this process, as a cell does, without running the file."""

from __future__ import annotations

import functools
import time
from pathlib import Path
from typing import Any

from jaxcross.converters.columns.names import parse_column
from jaxcross.converters.folders import size_of
from jaxcross.converters.registry import new_converter
from jaxcross.converters.stateful import StatefulProgram
from jaxcross.harness.models.decoder.checking import Checker
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.example import Harness, Row
from jaxcross.harness.models.runs.recording import Recorder
from jaxcross.harness.models.runs.reference import with_calibration
from jaxcross.harness.models.runs.script_choice import script_for
from jaxcross.harness.tasks.conversion import Conversion
from jaxcross.harness.tasks.lossy import refuse_constant_example, with_summary
from jaxcross.harness.tasks.outlining import given_batches, outlines_of
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import CellResult, Status


def convert_unchecked(
    harness: Harness,
    row: Row,
    column: str,
    options: dict[str, Any],
    inputs: str | None,
    folder: Path,
) -> CellResult:
    """Writes a built-in column's artifact into a new folder, and raises what the converter does.

    Args:
        inputs: The location of real batches. Large ones are mapped from files beside the folder.
    """
    started = time.perf_counter()
    converter, model = new_converter(column, options), Model.of(harness)
    refuse_constant_example(converter, model, inputs)
    if model.language:
        Checker(model.language).check()
    program = model.program(row)
    if converter.min_snr_db is not None:
        is_client = bool((parts := parse_column(column)) and parts.runtime.is_client)
        program = calibrated(model, program, inputs, folder.parent, is_client)
    folder.mkdir()
    conversion = Conversion(converter, program)
    conversion.convert(folder)
    result = CellResult(
        row.name,
        column,
        Status.CONVERTED,
        "It was written with check=False, and not run.",
        convert_seconds=time.perf_counter() - started,
        artifact_bytes=size_of(folder),
        notes=conversion.notes,
    )
    return with_summary(converter, result)


def calibrated(
    model: Model,
    program: StatefulProgram,
    inputs: str | None,
    scratch: Path,
    is_client: bool = False,
) -> StatefulProgram:
    """The program with the calibration that a run would give it. No trial is run."""
    batches = given_batches(model, program, inputs, scratch, shuffles=True)
    outlines = outlines_of(model, program, 0, 1, batches, {})
    script = script_for(Recorder(model, program, outlines, stage, is_client), 0, 1)
    runs = functools.cache(script.calibration)
    return with_calibration(model, program, runs, script.has_real_calibration)
