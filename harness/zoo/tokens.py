"""Valid inputs for models that read text: rows of token ids, padded at the end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxcross.harness.models.model import Dims

PAD = 0
VOCABULARY = 48


def padded_tokens(
    rng: np.random.Generator, shape: Sequence[int], vocabulary: int = VOCABULARY
) -> NDArray[np.int32]:
    """Rows of differing lengths. None is empty, and one is full so that every position counts."""
    batch, length = shape
    lengths = rng.integers(1, length + 1, batch)
    lengths[rng.integers(batch)] = length
    tokens = rng.integers(PAD + 1, vocabulary, (batch, length))
    return np.where(np.arange(length) < lengths[:, None], tokens, PAD).astype(np.int32)


def sample_tokens(rng: np.random.Generator, dims: Dims) -> list[NDArray[Any]]:
    """The `sample` of a model whose inputs are all token ids."""
    return [padded_tokens(rng, shape) for shape in dims.shapes]
