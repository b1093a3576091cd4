"""The trials of a package: raw little-endian arrays, listed in one JSON file."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxcross.converters.loaders.dtypes import Dtypes
from jaxcross.harness.packaging.spec import PackageSpec
from jaxcross.harness.verdicts.pairs import rms
from jaxcross.harness.verdicts.tolerance import Array, is_float, masked, widen

INDEX_FILE = "trials.json"
_MOST_RTOL = 0.02


def leeway(spec: PackageSpec) -> float:
    """What the tolerances are multiplied by.

    A cell that was cleared as rounding lies outside the default tolerance, and a
    package has no JAX to ask. Its replay is allowed twice the error that was measured.
    """
    ratio = spec.accuracy.error_ratio or 0.0
    return 2 * ratio if ratio > 1 and spec.accuracy.min_snr_db is None else 1.0


def write_trials(spec: PackageSpec, boundary: Dtypes, folder: Path, as_in_file: bool) -> None:
    """Writes each array in the dtype that carries it, which every language can read.

    Args:
        as_in_file: Whether the package takes and gives the file's own tensors.
    """

    def store(name: str, array: Array) -> dict[str, Any]:
        carrier = None if array.dtype.kind == "c" else boundary.carriers.get(array.dtype.name)
        stored = array if as_in_file else array.astype(carrier or array.dtype)
        (folder / name).write_bytes(stored.tobytes())
        return {"file": name, "shape": stored.shape, "dtype": stored.dtype.name}

    # An output of levels is compared with JAX's floats.
    leaving = replace(boundary, first_inputs=boundary.first_outputs, input_grids=())
    grids = {i: {"grid": grid} for i, *grid, _ in boundary.output_grids if as_in_file}
    inputs, outputs = (boundary.carry, leaving.carry) if as_in_file else (list, list)
    folder.mkdir()
    trials = [
        {
            "label": trial.label,
            **({"entry": trial.entry} if trial.entry else {}),
            "inputs": [store(f"{n}-input_{i}.bin", x) for i, x in enumerate(inputs(trial.inputs))],
            "outputs": [
                store(f"{n}-output_{i}.bin", y) | _criterion(spec, n - 1, i) | grids.get(i, {})
                for i, y in enumerate(outputs(trial.outputs))
            ],
        }
        for n, trial in enumerate(spec.trials, 1)
    ]
    (folder / INDEX_FILE).write_text(json.dumps(trials, indent=1, allow_nan=False))


def _criterion(spec: PackageSpec, trial: int, output: int) -> dict[str, Any]:
    """How close an output must be. Nothing for one that must be equal."""
    expected, floor = spec.trials[trial].outputs[output], spec.accuracy.min_snr_db
    if not is_float(expected.dtype):
        return {"near_ties": spec.accuracy.near_ties} if spec.accuracy.near_ties else {}
    if floor is None:
        tolerance = spec.trials[trial].tolerances[output]
        if leeway(spec) > 1 and tolerance.rtol * leeway(spec) > _MOST_RTOL:
            # The error is in values near zero, and says nothing of the others.
            return {
                "rtol": tolerance.rtol,
                "atol": 2 * (spec.accuracy.max_abs_error or 0) + tolerance.atol,
            }
        return {"rtol": tolerance.rtol * leeway(spec), "atol": tolerance.atol * leeway(spec)}
    # As in the verdict: the signal is that of all trials, and masks are measured apart.
    alike = (each for each in spec.trials if each.entry == spec.trials[trial].entry)
    everywhere = np.concatenate([_finite(each.outputs[output]) for each in alike])
    if spec.accuracy.snr_db is not None and spec.accuracy.snr_db < floor:
        floor = spec.accuracy.snr_db - 3  # A metric passed it, and a package has none.
    here, share = _finite(expected), 10 ** (-floor / 20)
    masks = np.abs(here[masked(here)])
    return {
        "max_rms_error": share * rms(everywhere[~masked(everywhere)]),
        "masks_from": float(masks.min()) if masks.size else None,
        "max_mask_rms_error": share * rms(masks),
    }


def _finite(array: Array) -> Array:
    values = widen(array).ravel()
    return np.asarray(values[np.isfinite(values)])
