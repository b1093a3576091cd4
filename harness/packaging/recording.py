"""The trials of a package: raw little-endian arrays, listed in one JSON file."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxcross.converters.loaders.dtypes import Dtypes
from jaxcross.converters.loaders.layout import SIGNATURE
from jaxcross.harness.packaging.spec import PackageSpec
from jaxcross.harness.verdicts.pairs import rms
from jaxcross.harness.verdicts.reference import Expectation
from jaxcross.harness.verdicts.tolerance import Array, is_float, masked, widen

_FOLDER, _INDEX_FILE = "trials", "trials.json"
_MOST_RTOL = 0.02


def leeway(spec: PackageSpec) -> float:
    """The factor by which a package's test widens the tolerances.

    A cell that was cleared as rounding lies outside the default tolerance, and a
    package has no JAX to ask. Its replay is allowed twice the error that was measured.
    """
    ratio = spec.accuracy.error_ratio or 0.0
    return 2 * ratio if ratio > 1 and spec.accuracy.min_snr_db is None else 1.0


@dataclass(frozen=True)
class RecordedCalls:
    """The calls of all runs, in one list.

    Attributes:
        calls: The content of trials.json. Each call names its run, its entry point and its files.
        files: All that the folder holds, by path in the package.
    """

    calls: list[dict[str, Any]]
    files: dict[str, bytes]

    @property
    def compared(self) -> int:
        """How many values a replay compares. A test that has compared fewer must fail."""
        return sum(math.prod(y["shape"]) for call in self.calls for y in call["outputs"])


def record(spec: PackageSpec) -> RecordedCalls:
    """Records the calls' arrays, as the package takes and gives them."""
    dtypes, calls, files = spec.file_dtypes(), list[dict[str, Any]](), {}

    def store(name: str, array: Array) -> dict[str, Any]:
        file = f"{len(calls) + 1}-{name}.bin"
        files[f"{_FOLDER}/{file}"] = array.tobytes()
        return {"file": file, "shape": array.shape, "dtype": array.dtype.name}

    for run, call in ((run, call) for run, each in enumerate(spec.runs, 1) for call in each):
        entry = call.entry or SIGNATURE
        own = dtypes[entry] if spec.has_file_tensors else Dtypes()
        # An output of integer levels is compared with JAX's floats.
        of_outputs = replace(own, first_inputs=own.first_outputs, input_grids=())
        inputs = [store(f"input_{i}", x) for i, x in enumerate(own.carry(call.inputs))]
        outputs = [
            store(f"output_{i}", y) | _criterion(spec, call, i)
            for i, y in enumerate(of_outputs.carry(call.outputs))
        ]
        for index, *grid, _ in own.output_grids:
            outputs[index]["grid"] = grid
        described = {"label": call.label, "run": run, "entry": entry}
        calls.append(described | {"inputs": inputs, "outputs": outputs})
    files[f"{_FOLDER}/{_INDEX_FILE}"] = json.dumps(calls, indent=1, allow_nan=False).encode()
    return RecordedCalls(calls, files)


def _criterion(spec: PackageSpec, call: Expectation, output: int) -> dict[str, Any]:
    """How close an output must be. Empty for one that must be equal."""
    if not is_float(call.outputs[output].dtype):
        return {"near_ties": spec.accuracy.near_ties} if spec.accuracy.near_ties else {}
    if spec.accuracy.min_snr_db is not None:
        return _noise_limits(spec, call, output, spec.accuracy.min_snr_db)
    tolerance, factor = call.tolerances[output], leeway(spec)
    if factor > 1 and tolerance.rtol * factor > _MOST_RTOL:
        # The error is in values near zero, and says nothing of the others.
        atol = 2 * (spec.accuracy.max_abs_error or 0) + tolerance.atol
        return {"rtol": tolerance.rtol, "atol": atol}
    return {"rtol": tolerance.rtol * factor, "atol": tolerance.atol * factor}


def _noise_limits(
    spec: PackageSpec, call: Expectation, output: int, floor: float
) -> dict[str, Any]:
    """The noise that an output may have, against its signal in all trials. Masks count apart."""
    alike = (each for each in spec.trials if each.entry == call.entry)
    everywhere = np.concatenate([_finite(each.outputs[output]) for each in alike])
    if spec.accuracy.snr_db is not None and spec.accuracy.snr_db < floor:
        floor = spec.accuracy.snr_db - 3  # A metric passed the cell, and a package has none.
    here, share = _finite(call.outputs[output]), 10 ** (-floor / 20)
    masks = np.abs(here[masked(here)])
    return {
        "max_rms_error": share * rms(everywhere[~masked(everywhere)]),
        "masks_from": float(masks.min()) if masks.size else None,
        "max_mask_rms_error": share * rms(masks),
    }


def _finite(array: Array) -> Array:
    values = widen(array).ravel()
    return np.asarray(values[np.isfinite(values)])
