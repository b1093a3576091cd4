"""What a quantiser did, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class WiderLayer:
    """A layer that is stored or computed in more bits than its column asks for."""

    name: str
    precision: str
    reason: str
    source: str = ""


@dataclass(frozen=True)
class Summary:
    """What was done to one model.

    Attributes:
        weights: The share of the weights that is stored in each precision.
        multiply_adds: The share of the multiply-adds that is computed in each precision.
        float_bytes: The size of the float file, once a column has written this one.
        calibration_batches: How many calibration batches the file depends on.
        float_ops: With integer inputs and outputs, the ops that still compute in floats.
    """

    weights: Mapping[str, float]
    multiply_adds: Mapping[str, float]
    kept: tuple[WiderLayer, ...]
    calibration_batches: int = 0
    float_ops: tuple[str, ...] = ()
    float_bytes: int = 0
