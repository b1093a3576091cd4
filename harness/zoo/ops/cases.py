"""What the cases of `ops/*` are written with.

Later trials draw new floats within each input's range, so every case must be valid for any
floats in that range.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxcross.harness.models.model import Dims, ModelHarness


def case(fn: Callable[..., Any], *inputs: Any, **options: Any) -> ModelHarness:
    """A function without weights."""
    return ModelHarness(lambda _, *arguments: fn(*arguments), None, inputs, **options)


def sampled_case(
    fn: Callable[..., Any], draw: Callable[[np.random.Generator], list[Any]]
) -> ModelHarness:
    """A function whose inputs are drawn anew for each trial, as integers otherwise are not."""

    def sample(rng: np.random.Generator, _: Dims) -> list[Any]:
        return draw(rng)

    return case(fn, *draw(np.random.default_rng(0)), sample=sample)


def floats(*shape: int, low: float = -1, high: float = 1, seed: int = 0) -> NDArray[np.float32]:
    """Uniform noise. Two inputs of one shape need different seeds, or a swap would not show."""
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(np.float32)


def ints(*values: Any) -> NDArray[np.int32]:
    """The given numbers, or rows of numbers."""
    return np.array(values, np.int32)
