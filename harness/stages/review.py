"""JAX's look at a mismatch: is it rounding, or is the model itself not repeatable?"""

from __future__ import annotations

import functools
import pickle
from collections.abc import Sequence
from dataclasses import replace

import jax

from jaxcross.converters.base import Arrays
from jaxcross.harness.matrix.specs import CellSpec, RowSpec
from jaxcross.harness.models.run import in_float64, jitted
from jaxcross.harness.stages import loaded
from jaxcross.harness.stages.cell import OUTPUTS_FILE, with_verdict
from jaxcross.harness.stages.handover import load_model
from jaxcross.harness.verdicts.judge import judge
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import CellResult, Status


def review(spec: CellSpec, result: CellResult) -> CellResult:
    """The final result of a cell that mismatched."""
    reference: Reference
    outputs: Sequence[Arrays]
    reference, outputs = pickle.loads((spec.folder / OUTPUTS_FILE).read_bytes())
    if not (result.accuracy and result.accuracy.min_snr_db is not None):
        stage("running the model in float64")
        labels = [trial.label for trial in reference.trials]
        verdict = judge(reference, outputs, in_float64=lambda i: _precise(spec.row, labels[i]))
        result = with_verdict(result, verdict)
    if result.status is Status.MISMATCH and (difference := _unrepeatable(spec.row)):
        message = (
            "JAX does not agree with itself on this model, so no converter can. Look for random "
            f"numbers or state that are not among its variables or inputs. {difference}"
        )
        return replace(result, status=Status.MODEL_ERROR, message=message, accuracy=None)
    return result


@functools.lru_cache(maxsize=8)
def _precise(row: RowSpec, label: str) -> Arrays:
    (trial,) = (trial for trial in loaded.load_trials(row).trials if trial.label == label)
    return in_float64(load_model(row.model), trial.inputs)


@functools.cache
def _unrepeatable(row: RowSpec) -> str | None:
    """How JAX in this process, which is not the reference's, differs from the reference."""
    stage("running the model again")
    reference = loaded.load_reference(row).only([0])
    model = load_model(row.model)
    # Traced twice, as by a converter that follows the reference in one worker.
    jax.eval_shape(lambda *inputs: model.apply(model.weights, *inputs), *model.inputs)
    fault = judge(reference, [jitted(model)(reference.trials[0].inputs)]).fault
    return fault and fault.splitlines()[0].replace("the converted model", "a second run")
