"""`export`: a model as a file that has been checked in its runtime."""

from __future__ import annotations

import os
import pickle
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax

from jaxcross.converters.exporters.clients.formats import NO_TOKENIZER
from jaxcross.converters.ir.shape_specs import check_constraints, symbols_of
from jaxcross.converters.tokenizer import Tokenizer
from jaxcross.harness.api.check import Location, describe_verdict, open_callers_run
from jaxcross.harness.api.data import Data, location_of
from jaxcross.harness.catalog.registry import validate
from jaxcross.harness.errors import UsageError
from jaxcross.harness.matrix.config import Config, Setting
from jaxcross.harness.matrix.exporting import Export
from jaxcross.harness.matrix.plan import option_value
from jaxcross.harness.matrix.run import MatrixRun
from jaxcross.harness.models.example import Example, Harness, Row
from jaxcross.harness.models.language_model import LanguageModel
from jaxcross.harness.models.metric import Metric
from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.models.stateful.harness import StatefulHarness
from jaxcross.harness.workers.scratch import scratch_folder
from jaxcross.reports.results import CellResult, Status

NAME = "model"


class ExportError(Exception):
    """The converted model did not pass, so no file was written.

    Attributes:
        cell: The record of the check.
    """

    def __init__(self, cell: CellResult) -> None:
        super().__init__(cell)
        self.cell = cell

    def __str__(self) -> str:
        can_write = self.cell.status not in (Status.MODEL_ERROR, Status.UNAVAILABLE)
        remedy = " `check=False` writes one unchecked." if can_write else ""
        return f"{describe_verdict(self.cell)}\nNo file was written.{remedy}"


def export(
    model: Callable[..., Any] | Harness,
    inputs: Sequence[Any] | Location | None = None,
    path: Location | None = None,
    polymorphic_shapes: Sequence[Any] | None = None,
    polymorphic_constraints: Sequence[str] = (),
    *,
    format: str | None = None,
    precision: str | None = None,
    runtime: str | None = None,
    check: bool = True,
    fail_on_caveat: bool = False,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    metric: Metric | None = None,
    data: Data | None = None,
    seed: int = Config.seed,
    trials: int = Config.trials,
    timeout: float = Config.timeout,
    **options: Any,
) -> CellResult:
    """Converts a model, checks the file against JAX in its runtime, and only then writes it.

    Example:
        jaxcross.export(classify, [images], "model.onnx", polymorphic_shapes=["(batch, ...)"])
        jaxcross.export(harness, path="model.tflite", precision="fp16")

    Args:
        model: A JAX function, whose weights are the arrays that it closes over, or a harness.
        inputs: The function's arguments: pytrees of example arrays.
        path: A file for ONNX and LiteRT, a folder for TF.js and TensorFlow. A `LanguageModel`
            becomes a folder for onnxruntime-genai and transformers.js, or a `.litertlm` file.
        polymorphic_shapes: A `jax.export` shape spec or None for each argument, or a pytree.
        polymorphic_constraints: Constraints on the symbolic dimensions, such as "b >= 2".
        format: `onnx`, `litert`, `tfjs` or `tensorflow`. Without it, the suffix decides.
        precision: `fp16`, `int8` or `int4`. Without it, the model's own.
        runtime: Where the file will run, such as `webgpu`: what follows `@` in a column's name.
        check: If false, the model is converted in this process and the file is not run.
        fail_on_caveat: Whether a caveat is an error. Otherwise it is a warning.
        input_names: A name for each input array, in the place of the model's own.
        output_names: A name for each output array.
        metric: Decides a lossy file, in the place of the harness's.
        data: Real batches and their labels: a file as for `--inputs`, or its arrays in memory.
        options: The column's, such as `opset=17`, `channels_first=True` or `float64="float32"`.

    Returns:
        The cell's record. Its `artifact` is the path.

    Raises:
        ExportError: The file gave other numbers than JAX, or did not run.
        UnsupportedError: Some primitives cannot be lowered exactly. It lists them all.
        UsageError: An argument is wrong.
    """
    if isinstance(inputs, str | os.PathLike):
        if path is not None or not isinstance(model, Harness):
            raise UsageError('A function needs example inputs: export(fn, [x], "model.onnx").')
        inputs, path = None, inputs
    if path is None:
        raise UsageError('export needs a path, such as path="model.onnx".')
    plan = Export.plan(path, format, precision, runtime, lambda: isinstance(model, LanguageModel))
    if plan.column.runtime.is_client and isinstance(model, LanguageModel):
        _check_tokenizer(plan, model)
    harness = _harness(
        model,
        inputs,
        polymorphic_shapes,
        polymorphic_constraints=polymorphic_constraints or None,
        input_names=input_names,
        output_names=output_names,
    )
    harness = replace(harness, metric=metric) if metric else harness
    row, variants = row_of(harness, polymorphic_shapes)
    name = plan.column.name
    settings = tuple(Setting(name, key, value) for key, value in options.items())
    # Checked here too, so that a wrong option is refused before a worker starts.
    values = {setting.key: option_value(setting, plan.column.options) for setting in settings}
    with location_of(data, "data") as location:
        if not check:
            from jaxcross.harness.tasks.unchecked import convert_unchecked

            for backend in plan.column.format.requires:
                backend.load()  # If one is missing, this error says how to get it.
            with scratch_folder() as folder:
                cell = convert_unchecked(harness, row, name, values, location, folder / NAME)
                return plan.deliver(cell, folder / NAME)
        config = Config(
            examples=(row.name,),
            converters=(name,),
            converter_options=settings,
            inputs=location,
            seed=seed,
            trials=trials,
            timeout=timeout,
            jobs=1,
            threads=plan.threads,
            keep_artifacts=True,
        )
        with open_callers_run(config, NAME, harness, variants, {}) as run:
            run.execute()
            return _deliver_checked(plan, run, fail_on_caveat)


def _check_tokenizer(plan: Export, model: LanguageModel) -> None:
    """Raises a UsageError now for what the conversion would refuse after JAX's runs."""
    if not isinstance(model.tokenizer, Tokenizer):
        raise UsageError(NO_TOKENIZER)
    try:
        plan.column.runtime.check_tokenizer(model.tokenizer)
    except ValueError as error:
        raise UsageError(str(error)) from None


def _deliver_checked(plan: Export, run: MatrixRun, fail_on_caveat: bool) -> CellResult:
    """Writes the file of a run's one cell, or raises why it must not ship."""
    (cell,) = run.ledger.cells.values()
    if pickled := run.ledger.errors.get((cell.example, cell.converter)):
        error = pickle.loads(pickled)
        error.add_note(f"In the worker that converted the model:\n{cell.traceback}")
        raise error
    if cell.status is not Status.PASS or not cell.artifact or (fail_on_caveat and cell.caveats):
        raise ExportError(replace(cell, artifact=None, log=None))
    if cell.caveats:
        warnings.warn(describe_verdict(cell), stacklevel=3)
    return plan.deliver(cell, run.ledger.files / cell.artifact)


def row_of(
    harness: Harness, polymorphic_shapes: Sequence[Any] | None
) -> tuple[Row, list[Sequence[Any]]]:
    """The one row that has these shapes, and the variants that give it."""
    count = len(harness.inputs) if isinstance(harness, ModelHarness) else 0
    if polymorphic_shapes is not None and (
        not isinstance(polymorphic_shapes, list | tuple) or len(polymorphic_shapes) != count
    ):
        raise UsageError(
            "`polymorphic_shapes` must be a list with one entry for each of the "
            f'{count} arguments, such as ["(batch, ...)"].'
        )
    variants: list[Sequence[Any]] = [polymorphic_shapes] if polymorphic_shapes else []
    validate(NAME, variants)
    try:
        if isinstance(harness, ModelHarness):
            check_constraints(harness.polymorphic_constraints or (), [*map(symbols_of, variants)])
        for entry in harness.entries.values() if isinstance(harness, StatefulHarness) else ():
            symbols = symbols_of(entry.polymorphic_shapes)
            check_constraints(entry.polymorphic_constraints or (), [symbols])
    except ValueError as error:
        raise UsageError(str(error)) from error
    *_, row = Example(NAME, "", variants).rows()
    return row, variants


def _harness(
    model: Any, inputs: Sequence[Any] | None, shapes: Sequence[Any] | None, **fields: Any
) -> Harness:
    """The model as a harness, in which the `fields` that are not None replace its own."""
    given = {name: value for name, value in fields.items() if value is not None}
    if isinstance(model, StatefulHarness | LanguageModel):
        if inputs or shapes or given:
            raise UsageError(
                "A stateful model takes its inputs, shapes and names from its entry points."
            )
        return model
    if isinstance(model, ModelHarness):
        return replace(model, inputs=model.inputs if inputs is None else inputs, **given)
    if not callable(model):
        raise UsageError(f"export takes a function or a ModelHarness, not {type(model).__name__}.")
    if inputs is None:
        raise UsageError('A function needs example inputs: export(fn, [x], "model.onnx").')
    if any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in jax.tree.leaves(inputs)):
        raise UsageError("export draws its trials near the example inputs, so give real arrays.")
    return replace(ModelHarness.from_function(model, inputs), **given)
