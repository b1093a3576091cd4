"""A `LanguageModel` with its derived decoder, as a model with `prefill` and `decode`."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcross.converters.language import CacheSlot, KeyValueCache, LanguageProgram
from jaxcross.converters.tokenizer import Tokenizer
from jaxcross.harness.errors import UnusableModelError
from jaxcross.harness.models.decoder.forward import Forward
from jaxcross.harness.models.decoder.graph import Graph, NotDerivableError
from jaxcross.harness.models.decoder.limits import default_metric
from jaxcross.harness.models.decoder.planning import plan_of
from jaxcross.harness.models.decoder.replay import CachedDecoder
from jaxcross.harness.models.flatten import flat_weights
from jaxcross.harness.models.language_model import LanguageModel
from jaxcross.harness.models.stateful.harness import EntryPoint, StatefulHarness
from jaxcross.harness.verdicts.tolerance import Array

PREFILL, DECODE = "prefill", "decode"
SHORT_PROMPT = 7
_KEEP_IDS = ("broadcast_in_dim", "convert_element_type", "reshape", "slice", "squeeze")

# {"cache": [{"key": array, "value": array}, ...], "length": the number of tokens so far}
State: TypeAlias = dict[str, Any]


@dataclass(frozen=True, eq=False)
class DerivedModel:
    """A language model's forward pass, and the decoder that was derived from it."""

    model: LanguageModel
    forward: Forward
    decoder: CachedDecoder

    @classmethod
    def of(cls, model: LanguageModel) -> DerivedModel:
        """Derives the decoder. `checking` must still compare it with the forward pass.

        Raises:
            UnusableModelError: There is no such decoder, or the tokenizer does not suit the model.
        """
        forward, errors = Forward(model), []
        for traced in forward.traces():
            try:
                language = cls(model, forward, CachedDecoder.of(plan_of(Graph.of(traced))))
            except NotDerivableError as error:  # A pass may take its batch apart, text by text.
                errors.append(error)
                continue
            if (tokenizer := language.tokenizer) and tokenizer.size > language.vocabulary:
                raise UnusableModelError(
                    f"The tokenizer's vocabulary of {tokenizer.size:,} tokens is larger than the "
                    f"model's, which has {language.vocabulary:,} logits. Give the tokenizer that "
                    "the model was trained with."
                )
            return language
        raise errors[-1]

    @property
    def tokenizer(self) -> Tokenizer | None:
        """The model's tokenizer, if it has one."""
        return self.model.tokenizer if isinstance(self.model.tokenizer, Tokenizer) else None

    @property
    def vocabulary(self) -> int:
        """The number of logits."""
        return self.decoder.plan.graph.nodes[-1].shape[-1]

    @functools.cached_property
    def marks(self) -> list[int]:
        """The ids that the forward pass singles out, as a mask of padding does."""
        graph = self.decoder.plan.graph
        ids, found = {graph.tokens}, set[float]()
        for node in (node for node in graph.nodes if not ids.isdisjoint(node.operands)):
            if node.name in _KEEP_IDS:
                ids.add(node)
            elif node.name in ("eq", "ne", "gt"):
                numbers = (x.constant for x in node.operands if not (x.shape or x.chain))
                found.update(map(float, numbers))
        return [int(mark) for mark in sorted(found) if mark in range(self.vocabulary)]

    def reference(self, tokens: Array) -> Array:
        """The logits that the user's own function gives after each token of one text."""
        return self.forward.logits(np.asarray(tokens), range(len(tokens)))[0]

    def with_weights(self, weights: list[jax.Array]) -> DerivedModel:
        """The same model with other weights."""
        forward = copy.copy(self.forward)
        forward.weights = weights
        return replace(self, forward=forward)

    def program(self) -> LanguageProgram:
        """The decoder as converters see it."""
        slots, length = list(self.decoder.slots), self.model.max_length
        step, weights = self.decoder.step, self.forward.weights
        return LanguageProgram(step, weights, slots, length, self.vocabulary, self.tokenizer)

    def stateful(self) -> StatefulHarness:
        """The entry points. Each adds tokens to the text, and gives the logits of the next."""
        model = self.model
        prompt = self.drawn(np.random.default_rng(0), min(SHORT_PROMPT, model.max_length))
        entries = {
            PREFILL: EntryPoint(self._entry, [prompt], ["(t,)"], [f"t <= {model.max_length}"]),
            DECODE: EntryPoint(self._entry, [prompt[:1]]),
        }
        state, metric = self.empty_state(1, model.max_length), model.metric or default_metric()
        return StatefulHarness(
            model.variables, state, entries, None, model.rtol, model.atol, metric
        )

    def drawn(self, rng: np.random.Generator, count: int) -> Array:
        """Random tokens, with none of the `marks`."""
        ids = np.arange(self.tokenizer.size if self.tokenizer else self.vocabulary, dtype=np.int32)
        return rng.choice(np.setdiff1d(ids, self.marks), count).astype(np.int32)

    def empty_state(self, batch: int, length: int) -> State:
        """The state before any token, for texts of up to `length` tokens."""
        cache: list[dict[str, Array]] = [{} for _ in range(len(self.decoder.slots) // 2)]
        for slot in self.decoder.slots:
            shape = batch, length, slot.heads, slot.depth
            cache[slot.layer][slot.kind] = np.zeros(shape, np.float32)
        return {"cache": cache, "length": np.int32(0)}

    def extend(self, weights: Sequence[Any], state: State, tokens: Any) -> tuple[State, jax.Array]:
        """Adds `[batch, t]` tokens to texts of one length, and gives the logits after each."""
        cache, start = [dict(layer) for layer in state["cache"]], state["length"]
        (batch, count), length = tokens.shape, cache[0]["key"].shape[1]
        times, places = (jnp.arange(size, dtype=jnp.int32) for size in (count, length))

        def stored(slot: CacheSlot, new: jax.Array) -> jax.Array:
            every = lax.dynamic_update_slice_in_dim(cache[slot.layer][slot.kind], new, start, 1)
            cache[slot.layer][slot.kind] = every
            return every

        def each_text(x: jax.Array) -> jax.Array:
            return jnp.broadcast_to(x, (batch, *x.shape))

        visible = each_text(places <= (start + times)[:, None])
        places_of = KeyValueCache(each_text(places), visible, stored)
        logits = self.decoder.step(weights, tokens, each_text(start + times), places_of)
        return {"cache": cache, "length": start + jnp.int32(count)}, logits

    def _entry(self, variables: Any, state: State, tokens: Any) -> tuple[State, dict[str, Any]]:
        state, logits = self.extend(flat_weights(variables), state, tokens[None])
        fits = state["length"] <= self.model.max_length
        return state, {"logits": jnp.where(fits, logits[0, -1], jnp.nan)}
