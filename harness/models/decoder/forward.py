"""The user's forward pass: at which sizes it traces, and its logits for a text."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcross.converters.jax_compat import low_level, spec, without_references
from jaxcross.harness.errors import UnusableModelError
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.language_model import LanguageModel
from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.tracebacks import summarize
from jaxcross.harness.verdicts.tolerance import Array

# A pass may assume the batch of its training. The first size is one that few other axes have.
_BATCHES = (3, 1, 2, 4, 8, 16, 32, 64, 128)
_MOST_LONGER = 3
_MOST_POOLED = 1024
_ROWS_STEP = 96  # Calls that ask for up to so many positions share their compiled code.


def pooled(logits: jax.Array) -> jax.Array:
    """The largest logit of each few tokens, so that those of a long text take little memory."""
    window = 1, math.ceil(logits.shape[1] / _MOST_POOLED)
    return jnp.asarray(lax.reduce_window(logits, -jnp.inf, lax.max, window, window, "SAME"))


class Forward:
    """A `LanguageModel`'s function, of flat weights."""

    def __init__(self, model: LanguageModel) -> None:
        example = np.zeros((1, model.max_length), np.int32)
        self._flat = FlatModel.of(ModelHarness(model.apply, model.variables, [example]))
        self.weights, self._length = self._flat.weights, model.max_length
        self._call = jax.jit(lambda weights, tokens: self._logits(weights, tokens))
        self._run = jax.jit(lambda *arguments: self._kept(*arguments))
        self._traced_shape: tuple[int, int] = example.shape

    def traces(self) -> Iterator[Any]:
        """Yields a jaxpr at `max_length` or more, and then one of a single text if there is one.

        Raises:
            UnusableModelError: The function takes no tokens of that length.
        """
        errors = []
        for shape in self._shapes():
            try:
                traced = self._trace(shape)
            except UnusableModelError:
                raise
            except Exception as error:  # Other sizes may suit the function.
                errors.append(error)
                continue
            self._traced_shape = shape
            yield traced
            if shape[0] > 1 and (single := self.trace_at((1, shape[1]))):
                yield single
            return
        raise UnusableModelError(
            f"apply(variables, tokens) fails on int32 tokens of [batch, {self._length}], for every "
            "usual batch. If the model has fewer positions, or takes one length only, give that as "
            f"`max_length`. It raised {summarize(errors[0])}"
        ) from errors[0]

    def trace_at(self, shape: tuple[int, int]) -> Any:
        """The jaxpr for tokens of this shape, or None if the function does not take them."""
        with contextlib.suppress(Exception):
            return self._trace(shape)
        return None

    def logits(self, text: Array, positions: Sequence[int]) -> tuple[Array, Array]:
        """The logits at some positions of a text, and the `pooled` logits at every position.

        Only a function of fixed sizes gets a padded text.
        """
        batch, length = self._traced_shape
        shapes = (1, len(text)), (batch, len(text)), (1, length), (batch, length)
        shape = next(filter(self.trace_at, shapes))
        tokens = np.broadcast_to(np.resize(text.astype(np.int32), shape[1]), shape)
        rows = np.pad(np.array(positions, np.int32), (0, -len(positions) % _ROWS_STEP))
        whole, every = map(np.asarray, self._run(self.weights, tokens, rows))
        return whole[: len(positions)].copy(), every[: len(text)]

    def _kept(self, weights: Any, tokens: Any, rows: Any) -> tuple[jax.Array, jax.Array]:
        logits = self._call(weights, tokens)[0]
        return logits[rows], pooled(logits)

    def _shapes(self) -> Iterator[tuple[int, int]]:
        """A pass that adds its whole table of positions takes only the length of that table."""
        longer = {size for x in self.weights for size in x.shape if size > self._length}
        yield from ((batch, self._length) for batch in _BATCHES[:2])
        yield from ((b, length) for length in sorted(longer)[:_MOST_LONGER] for b in _BATCHES[:2])
        yield from ((batch, self._length) for batch in _BATCHES[2:])

    def _trace(self, shape: tuple[int, int]) -> Any:
        traced = self._call.trace(self.weights, spec(shape, np.int32)).jaxpr
        return without_references(low_level(traced))

    def _logits(self, weights: Any, tokens: Any) -> jax.Array:
        logits = self._flat.structured(weights, tokens)
        if isinstance(logits, jax.Array) and logits.shape[:-1] == tokens.shape:
            return logits.astype(jnp.float32)
        if isinstance(logits, jax.Array) and logits.ndim == 3:
            raise ValueError(f"Tokens of {list(tokens.shape)} give logits of {list(logits.shape)}.")
        found = f"{list(logits.shape)}" if isinstance(logits, jax.Array) else type(logits).__name__
        raise UnusableModelError(
            "The `apply` of a LanguageModel must return one array, the logits of [batch, length, "
            f"vocabulary], not {found}. Wrap it, as in `lambda v, t: model.apply(v, t).logits`."
        )
