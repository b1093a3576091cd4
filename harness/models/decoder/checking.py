"""Compares a derived decoder with the forward pass, and finds the cause if they differ."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.converters.language import KeyValueCache
from jaxcross.harness.models.decoder.forward import pooled
from jaxcross.harness.models.decoder.graph import Graph, NotDerivableError, TraceNode
from jaxcross.harness.models.decoder.language import SHORT_PROMPT, DerivedModel, State
from jaxcross.harness.models.decoder.layouts import Role, roles_of, tokens_first
from jaxcross.harness.models.decoder.planning import StepPlan
from jaxcross.harness.verdicts.tolerance import Array, default_rtol, is_float, masked

_LONGEST_TURN = 600
# Logits may differ by so many times the tolerance of one output, as a share of the largest.
_ROUNDING = 3


@dataclass(frozen=True)
class Turn:
    """One call of a conversation.

    Attributes:
        logits: What the user's function gives for the last token, on the whole text.
        state: The decoder's state after the call.
    """

    tokens: Array
    logits: Array
    state: State


def conversations(max_length: int, count: int) -> list[list[int]]:
    """The number of tokens in each call, for `count` short texts and one of `max_length`.

    Each has a second turn. Few sizes are used, since JAX compiles the model for each.
    """
    turns = max(2, math.ceil(max_length / _LONGEST_TURN))
    prompt = (max_length // turns - 3) | 1
    long = [prompt, 1, 1] * turns if prompt > 0 else []
    short = [[1, 1, 1, SHORT_PROMPT, 1, 1, 1], [SHORT_PROMPT, 1, 1, 1, 1, 1, 1]]
    fitting = [
        [size for n, size in enumerate(sizes, 1) if sum(sizes[:n]) <= max_length] or [1]
        for sizes in (short[number % 2] for number in range(count))
    ]
    return [*fitting, long + [1] * (max_length - sum(long))]


class Checker:
    """Runs texts through a decoder, and raises `NotDerivableError` if its logits are wrong."""

    def __init__(self, language: DerivedModel) -> None:
        def extend(weights: Any, state: State, tokens: Any) -> tuple[State, jax.Array]:
            state, logits = language.extend(weights, state, tokens[None])
            return state, pooled(logits[0])

        self._language, self._extend = language, jax.jit(extend)
        nodes = language.decoder.plan.graph.nodes
        products = (node for node in nodes if node.from_tokens and node.name == "dot_general")
        dtypes = {x.aval.dtype for node in products for x in (node, *node.operands)}
        self._rtol = _ROUNDING * max(map(default_rtol, filter(is_float, dtypes)), default=1e-4)

    def check(self) -> None:
        """Compares every position of the usual conversations."""
        rng, language = np.random.default_rng(0), self._language
        for sizes in conversations(language.model.max_length, 2):
            for _ in self.turns(language.drawn(rng, sum(sizes)), sizes):
                pass
        self.check_padding(rng)

    def check_padding(self, rng: np.random.Generator) -> None:
        """Compares texts that hold one of the model's `marks`, and a batch that is padded.

        The plan shows that the texts of a batch stay apart, unless the model sorts or counts them.
        """
        language = self._language
        sizes = conversations(language.model.max_length, 1)[0]
        for mark in language.marks:
            text = language.drawn(rng, sum(sizes))
            text[1::4] = mark
            list(self.turns(text, sizes))
        if language.marks or language.decoder.plan.row_ops:
            self.check_batch(language.drawn(rng, 2 * sum(sizes)).reshape(2, -1))

    def check_batch(self, texts: Array) -> None:
        """Compares a batch in which each text has one more token of padding before it."""
        language, places = self._language, np.arange(texts.shape[1], dtype=np.int32)
        positions = places - np.arange(len(texts), dtype=np.int32)[:, None]
        is_shown = (positions[:, None] >= 0) | (places == places[:, None])
        arrays = positions.clip(0), is_shown & (places <= places[:, None])

        @jax.jit
        def step(weights: Any, tokens: Any, positions: Any, visible: Any) -> jax.Array:
            cache = KeyValueCache(positions, visible, lambda slot, new: new)
            return language.decoder.step(weights, tokens, positions, cache)

        logits = np.asarray(step(language.forward.weights, texts, *arrays))
        for padding, (text, found) in enumerate(zip(texts, logits, strict=True)):
            expected = language.reference(text := np.roll(text, -padding))
            for position, row in enumerate(found[padding:]):
                if not self._agree(expected[position], row):
                    raise _cause(language, text, position)

    def turns(self, text: Array, sizes: Sequence[int]) -> Iterator[Turn]:
        """Gives the decoder a text in calls of these sizes, and yields each once it is compared."""
        ends = list(itertools.accumulate(sizes))
        last, expected = self._language.forward.logits(text, [end - 1 for end in ends])
        states = self._states(text, sizes, expected)
        return map(Turn, np.split(text, ends[:-1]), last, states)

    def check_longest(self, text: Array, expected: Array) -> None:
        """Compares a text of `max_length`, given the `pooled` logits of the forward pass."""
        for _ in self._states(text, conversations(len(text), 0)[0], expected):
            pass

    def _states(self, text: Array, sizes: Sequence[int], expected: Array) -> Iterator[State]:
        language = self._language
        state = language.empty_state(1, language.model.max_length)
        for size, end in zip(sizes, itertools.accumulate(sizes), strict=True):
            tokens, own = text[end - size : end], expected[end - size : end]
            state, logits = self._extend(language.forward.weights, state, tokens)
            for n, found in enumerate(np.asarray(logits)):
                # At padding a mask may hide every key, and the logits then mean nothing.
                if tokens[n] not in language.marks and not self._agree(own[n], found):
                    raise _cause(language, text, end - size + n)
            yield state

    def _agree(self, own: Array, found: Array) -> bool:
        is_finite = np.isfinite(own)
        own, found = own[is_finite], found[is_finite]
        largest = np.abs(own[~masked(own)]).max(initial=0)
        return bool((np.abs(own - found) <= self._rtol * np.maximum(largest, np.abs(own))).all())


def _cause(language: DerivedModel, text: Array, position: int) -> NotDerivableError:
    """Explains why the logits at a position of a text are wrong."""
    plan, weights = language.decoder.plan, language.forward.weights
    rng, (batch, length) = np.random.default_rng(1), plan.graph.tokens.shape
    texts = [np.r_[text[: position + 1], language.drawn(rng, length)][:length] for _ in range(2)]
    pair = [np.broadcast_to(each, (batch, length)) for each in texts]
    if node := _looking_ahead(plan, weights, pair, position):
        return NotDerivableError.at(node, "looks ahead at later tokens, so the model is not causal")
    if node := _following_length(language, len(text)):
        return NotDerivableError.at(node, "depends on the length of the whole text")
    if plan.row_ops:
        return NotDerivableError.at(plan.row_ops[0], "mixes positions, and is not attention")
    return NotDerivableError.because(
        f"the logits at position {position} change with the length of the text or with its batch"
    )


def _looking_ahead(
    plan: StepPlan, weights: Any, pair: Sequence[Array], position: int
) -> TraceNode | None:
    """The first node that differs, up to a position, between texts that differ only after it."""
    first, second = (_values(plan.graph, weights, tokens) for tokens in pair)
    for (node, one), (_, other) in zip(first, second, strict=True):
        if node in plan.row_ops:  # The tokens are then in another order.
            return None
        if roles_of(*(layout := plan.layouts.get(node, ()))).count(Role.TIME) == 1:
            sides = (tokens_first(x, layout, plan.sizes)[:, : position + 1] for x in (one, other))
            a, b = (np.asarray(x, np.complex64) for x in sides)
            if not np.allclose(a, b, rtol=1e-5, atol=1e-7, equal_nan=True):
                return node
    return None


def _values(graph: Graph, weights: Any, tokens: Array) -> Iterator[tuple[TraceNode, Any]]:
    """Computes the nodes one by one, and keeps each only until its last reader."""
    readers = {x: node for node in graph.nodes for x in node.operands}
    values = dict(zip((*graph.weights, graph.tokens), (*weights, tokens), strict=True))
    for node in graph.nodes:
        operands = [values[x] for x in node.operands]
        values[node] = node.compute(operands) if node.chain else values.get(node, node.constant)
        yield node, values[node]
        for x in {x for x in node.operands if readers[x] is node}:
            del values[x]


def _following_length(language: DerivedModel, length: int) -> TraceNode | None:
    """The first op that reads another number when the text is shorter."""
    graph = language.decoder.plan.graph
    if (traced := language.forward.trace_at((graph.tokens.shape[0], length))) is None:
        return None

    def numbers(graph: Graph) -> dict[TraceNode, list[Any]]:
        floats = (node for node in graph.nodes if jnp.issubdtype(node.aval.dtype, jnp.floating))
        found = {n: [x.constant for x in n.operands if not (x.shape or x.chain)] for n in floats}
        return {node: own for node, own in found.items() if own and node.name != "pad"}

    pairs = zip(numbers(graph).items(), numbers(Graph.of(traced)).values(), strict=False)
    return next((node for (node, own), other in pairs if own != other), None)
