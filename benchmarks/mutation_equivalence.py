"""Showing that a mutant which survived cannot change an output. It shares no code with trials."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

WEIGHT_SCALES = (None, 1e-3, 0.1, 0.3, 1, 10)  # None keeps the model's own.
INPUT_SCALES = (1e-6, 1e-2, 1, 10, 1e4)
REPEATS = 12
DRAWS = len(WEIGHT_SCALES) * len(INPUT_SCALES) * REPEATS


def same_program(one: Any, other: Any) -> bool:
    """Whether XLA has optimised both to one program, apart from names and source lines."""

    def canonical(compiled: Any) -> str:
        text, numbers = compiled.as_text(), dict[str, int]()
        text = re.sub(r", metadata=\{.*?\}|[\w.]+(?=: )", "", text[text.index("%") :])
        return re.sub(
            r"%[\w.-]+", lambda name: f"%{numbers.setdefault(name[0], len(numbers))}", text
        )

    text = canonical(one)
    return "..." not in text and text == canonical(other)  # It cuts long constants short.


def same_bits(one: Any, other: Any, weights: Sequence[Any], inputs: Sequence[Any]) -> bool:
    """Whether both give equal outputs, to the last bit, on many random weights and inputs."""
    rng = np.random.default_rng(0)
    for weight_scale in WEIGHT_SCALES:
        drawn = [jnp.asarray(_weight(rng, weight, weight_scale)) for weight in weights]
        for scale, turn in itertools.product(INPUT_SCALES, range(REPEATS)):
            given = [_input(rng, x, scale, turn) for x in inputs]
            pairs = zip(one(drawn, given), other(drawn, given), strict=True)
            if not all(jnp.array_equal(a, b, equal_nan=True) for a, b in pairs):
                return False
    return True


def _weight(rng: np.random.Generator, own: Any, scale: float | None) -> Any:
    """An array that is all positive, as a variance is, stays so."""
    if scale is None or not jnp.issubdtype(own.dtype, jnp.floating):
        return own
    values = rng.standard_normal(own.shape, np.float32) * scale
    return np.asarray(abs(values) if (own > 0).all() else values, own.dtype)


def _input(rng: np.random.Generator, example: Any, scale: float, turn: int) -> Any:
    """Integers are negative only if the example's are. Every other draw of floats has ties."""
    if jnp.issubdtype(example.dtype, jnp.inexact):
        values = rng.standard_normal(example.shape) * scale
        return np.asarray(np.round(values) if turn % 2 else values).astype(example.dtype)
    most = int(abs(example.astype(int)).max(initial=1))
    high = 1 if example.dtype == bool else (2, most, 2 * most + 2)[turn % 3]
    low = -high if example.min(initial=0) < 0 else 0
    return np.asarray(rng.integers(low, high, example.shape, endpoint=True)).astype(example.dtype)
