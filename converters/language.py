"""A language model as converters see it: one decoding step, for any way to store its cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from jaxcross.converters.tokenizer import Tokenizer

if TYPE_CHECKING:
    import jax


@dataclass(frozen=True)
class CacheSlot:
    """The keys or the values of one layer: `heads` vectors of `depth` floats for each token."""

    layer: int
    kind: Literal["key", "value"]
    heads: int
    depth: int


@dataclass(frozen=True)
class KeyValueCache:
    """The cache of one step, with `n` places for tokens, in the order of the text.

    Attributes:
        positions: int32 `[b, n]`, the position in its text of the token at each place. It may be
            any number where no new token sees the place.
        visible: bool `[b, t, n]`, whether a new token may see a place: one that holds itself or
            an earlier token, and no padding. The model's own mask, such as a window, adds to it.
        extend: Is called once for each slot, with the new tokens' float32 `[b, t, heads, depth]`.
            It stores them, and returns all of that slot as `[b, n, heads, depth]`.
    """

    positions: jax.Array
    visible: jax.Array
    extend: Callable[[CacheSlot, jax.Array], jax.Array]


@dataclass(frozen=True)
class LanguageProgram:
    """The decoder that was derived from a `LanguageModel`.

    Attributes:
        step: `step(weights, tokens, positions, cache)` takes int32 `[b, t]` tokens and their
            positions, and returns float32 `[b, t, vocabulary]` logits. Any of `b`, `t` and the
            cache's `n` may be symbolic. The caller keeps positions below `max_length`.
        slots: The key and then the value of each layer.
    """

    step: Callable[[Sequence[Any], jax.Array, jax.Array, KeyValueCache], jax.Array]
    weights: Sequence[jax.Array]
    slots: Sequence[CacheSlot]
    max_length: int
    vocabulary: int
    tokenizer: Tokenizer | None

    @property
    def stop_tokens(self) -> tuple[int, ...]:
        """The ids that end a reply. Clients need one, so the last id stands in if none is known."""
        return (self.tokenizer.stop_tokens if self.tokenizer else ()) or (self.vocabulary - 1,)
