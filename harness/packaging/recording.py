"""The trials of a package: raw little-endian arrays, listed in one JSON file."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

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


def write_trials(spec: PackageSpec, carriers: Mapping[str, str], folder: Path) -> None:
    """Writes each array in the dtype that carries it, which every language can read."""

    def store(name: str, array: Array) -> dict[str, Any]:
        carrier = None if array.dtype.kind == "c" else carriers.get(array.dtype.name)
        carried = array.astype(carrier or array.dtype)
        (folder / name).write_bytes(carried.tobytes())
        return {"file": name, "shape": array.shape, "dtype": carried.dtype.name}

    folder.mkdir()
    trials = [
        {
            "label": trial.label,
            "inputs": [store(f"{n}-input_{i}.bin", x) for i, x in enumerate(trial.inputs)],
            "outputs": [
                store(f"{n}-output_{i}.bin", y) | _criterion(spec, n - 1, i)
                for i, y in enumerate(trial.outputs)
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
    everywhere = np.concatenate([_finite(each.outputs[output]) for each in spec.trials])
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
