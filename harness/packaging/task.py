"""Packaging a cell that has passed, in a worker that can load its row."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import jax

from jaxcross.converters.loaders.layout import SIGNATURE
from jaxcross.converters.runtimes.hosts.host import PythonLoader, ScriptLoader
from jaxcross.converters.stateful import KnowsState
from jaxcross.converters.tokenizer_files import tokenizer_files
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.jax_function import AnalysisError
from jaxcross.harness.models.libraries import entry_parameters, input_parameters
from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.packaging import cpp
from jaxcross.harness.packaging.cache_limits import CacheLimit, cache_limits
from jaxcross.harness.packaging.call_checks import call_checks
from jaxcross.harness.packaging.entries import argument_code
from jaxcross.harness.packaging.package import write_package
from jaxcross.harness.packaging.request import Language, PackageRequest
from jaxcross.harness.packaging.spec import EntrySignature, PackageSpec
from jaxcross.harness.packaging.templates import template_of
from jaxcross.harness.packaging.trees import PYTHON
from jaxcross.harness.tasks.identity import tensors
from jaxcross.harness.tasks.row_store import LoadedRow, load_row
from jaxcross.harness.tasks.start import make_converter
from jaxcross.harness.verdicts.reference import Expectation
from jaxcross.harness.verdicts.runs import Run
from jaxcross.harness.verdicts.tolerance import is_float
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import Accuracy, CellResult
from jaxcross.reports.words import lossy_lines

_USUAL_CALLS = 24  # Of one run of a stateful model, for its test.
_OVERRUN = "The scenario or the example writes past a cache's end, so the package allows that."

_Limits = Mapping[str, Sequence[CacheLimit]]


def package_cell(request: PackageRequest) -> str | None:
    """Writes the cell's package, or says why it has none."""
    cell, converter = request.cell, make_converter(request.column)
    backend = cell.placement.backend if cell.placement else ""
    if (template := template_of(converter, cell.converter, request.artifact, backend)) is None:
        return "the converter has no package_template."
    if request.options.language is Language.CPP and (refusal := cpp.refusal(template)):
        return refusal
    stage("writing the package")
    row = load_row(request.row)
    if not (row.model.is_plain or isinstance(converter, KnowsState)):
        return "a stateful model is packaged only from jaxcross's own columns."
    package = _package_spec(request, row, template)
    if not any(y.size for call in package.trials for y in call.outputs):
        return "no call that was checked has an output, so its test would compare nothing."
    write_package(package, request.destination)
    return None


def _package_spec(
    request: PackageRequest, row: LoadedRow, template: PythonLoader | ScriptLoader | Path
) -> PackageSpec:
    cell, (limits, overrun_note) = request.cell, _limits(row)
    accuracy = cell.accuracy or Accuracy()
    return PackageSpec(
        cell.example,
        cell.converter,
        template,
        request.artifact,
        {name or SIGNATURE: _signature(row, name, limits[name]) for name in row.program.entries},
        _runs(row, limits, is_lossy=accuracy.min_snr_db is not None),
        has_state=not row.model.is_plain,
        accuracy=accuracy,
        constraints=[x for entry in row.program.entries.values() for x in entry.constraints],
        checkpoint=request.checkpoint,
        versions=request.versions,
        notes=tuple(filter(None, (overrun_note, *_facts_of(cell), *cell.notes))),
        caveats=cell.caveats,
        tokenizer_files=tokenizer_files(row.program.language) if row.program.language else {},
        options=request.options,
    )


def _limits(row: LoadedRow) -> tuple[_Limits, str]:
    """Returns the cache limits that the user's own calls keep, and a note if they break any."""
    model, programs = row.model, row.program.entries
    found = {name: cache_limits(program, len(model.state)) for name, program in programs.items()}
    runs = row.reference.trials.runs if model.scenario else []
    broken = {limit for run in runs for each in _broken(row, found, run) for limit in each}
    for name, limits in found.items():
        broken |= {x for x in limits if not x.holds(programs[name], model.entries[name].inputs)}
    kept = {name: [x for x in limits if x not in broken] for name, limits in found.items()}
    return kept, _OVERRUN if broken else ""


def _broken(row: LoadedRow, limits: _Limits, run: Run) -> list[list[CacheLimit]]:
    """For each call of a run, the limits that it breaks."""
    return [
        [
            limit
            for limit in limits[call.entry]
            if not limit.holds(row.program.entries[call.entry], [*call.inputs, *state])
        ]
        for call, state in zip(run.steps, run.states(), strict=False)
    ]


def _signature(row: LoadedRow, name: str, limits: Sequence[CacheLimit]) -> EntrySignature:
    model, program = row.model, row.program.entries[name]
    outputs = jax.eval_shape(program.apply, program.weights, *program.input_specs)
    signature = EntrySignature(
        tensors(model.split(program.input_paths)[0], model.split(program.input_specs)[0]),
        tensors(row.reference.trials.outputs[name], model.split(outputs)[0]),
        parameters=_parameters(model, name),
        index_ranges=_index_ranges(model, name),
    )
    names = [*argument_code(signature, PYTHON)[1], *model.state_paths]
    return replace(signature, checks=call_checks(program, names, limits))


def _parameters(model: Model, name: str) -> list[str]:
    if isinstance(model.harness, ModelHarness):
        return input_parameters(model.harness.apply)
    return entry_parameters(model.harness.entries[name].fn)


def _index_ranges(model: Model, name: str) -> dict[int, tuple[float, float]]:
    """The valid values of the integer inputs that are indices, at the example's sizes."""
    entry = model.entries[name]
    with contextlib.suppress(AnalysisError):  # The cell has a caveat for that.
        uses = model.functions[name].uses([x.shape for x in entry.inputs], entry.inputs)
        return {
            index: use.limits
            for index, (x, use) in enumerate(zip(entry.own_inputs, uses, strict=False))
            if use.limits and all(map(math.isfinite, use.limits)) and not is_float(x.dtype)
        }
    return {}


def _runs(row: LoadedRow, limits: _Limits, is_lossy: bool) -> list[Sequence[Expectation]]:
    """The calls that the package's test replays."""
    runs = row.reference.trials.runs
    runs = [run for run in runs if run.held_out or not is_lossy] or runs
    if row.model.is_plain:
        return [run.steps for run in runs]
    for run in runs:  # Drawn calls may overrun a cache, which the package would refuse.
        end = next((n for n, broken in enumerate(_broken(row, limits, run)) if broken), None)
        called = [call.entry for call in run.steps[:end]]
        count = max([_USUAL_CALLS, *(called.index(entry) + 1 for entry in called)])
        if any(call.outputs for call in run.steps[:end]):
            return [run.steps[:end][:count]]
    return []


def _facts_of(cell: CellResult) -> list[str]:
    oldest = cell.placement.oldest_runtime if cell.placement else ""
    return [f"The model's file needs {oldest} or later." if oldest else "", *lossy_lines(cell)]
