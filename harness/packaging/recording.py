"""The trials of a package: raw little-endian arrays, listed in one JSON file."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxcross.converters.loaders.dtypes import Dtypes
from jaxcross.converters.loaders.layout import SIGNATURE
from jaxcross.converters.runtimes.hosts.host import ScriptLoader
from jaxcross.harness.packaging.spec import PackageSpec
from jaxcross.harness.verdicts.pairs import rms
from jaxcross.harness.verdicts.reference import Expectation
from jaxcross.harness.verdicts.tolerance import Array, is_float, masked, widen

INDEX_FILE = "trials.json"
_MOST_RTOL = 0.02


def leeway(spec: PackageSpec) -> float:
    """The factor by which a package's test widens the tolerances.

    A cell that was cleared as rounding lies outside the default tolerance, and a
    package has no JAX to ask. Its replay is allowed twice the error that was measured.
    """
    ratio = spec.accuracy.error_ratio or 0.0
    return 2 * ratio if ratio > 1 and spec.accuracy.min_snr_db is None else 1.0


def write_trials(spec: PackageSpec, folder: Path) -> None:
    """Writes the calls of all runs as one list, in which each names its run and entry point."""
    folder.mkdir()
    dtypes = spec.file_dtypes()
    calls = [(run, call) for run, each in enumerate(spec.runs, 1) for call in each]
    index = [
        {"label": call.label, "run": run, "entry": call.entry or SIGNATURE}
        | _write_call(spec, call, dtypes[call.entry or SIGNATURE], folder, number)
        for number, (run, call) in enumerate(calls, 1)
    ]
    (folder / INDEX_FILE).write_text(json.dumps(index, indent=1, allow_nan=False))


def _write_call(
    spec: PackageSpec, call: Expectation, dtypes: Dtypes, folder: Path, number: int
) -> dict[str, Any]:
    """Writes a call's arrays, as the package takes and gives them."""
    inputs, outputs, grids = call.inputs, call.outputs, {}
    if isinstance(spec.template, ScriptLoader):  # JavaScript has the file's own tensors.
        # An output of integer levels is compared with JAX's floats.
        of_outputs = replace(dtypes, first_inputs=dtypes.first_outputs, input_grids=())
        inputs, outputs = dtypes.carry(inputs), of_outputs.carry(outputs)
        grids = {index: {"grid": grid} for index, *grid, _ in dtypes.output_grids}

    def write(name: str, array: Array) -> dict[str, Any]:
        (folder / name).write_bytes(array.tobytes())
        return {"file": name, "shape": array.shape, "dtype": array.dtype.name}

    return {
        "inputs": [write(f"{number}-input_{i}.bin", x) for i, x in enumerate(inputs)],
        "outputs": [
            write(f"{number}-output_{i}.bin", y) | _criterion(spec, call, i) | grids.get(i, {})
            for i, y in enumerate(outputs)
        ],
    }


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
