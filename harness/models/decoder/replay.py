"""The decoding step: the forward pass's own ops, on the new tokens and a cache."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxcross.converters.language import CacheSlot, KeyValueCache
from jaxcross.harness.models.decoder.layouts import (
    Role,
    factors_of,
    laid_out,
    roles_of,
    shape_of,
    tokens_first,
)
from jaxcross.harness.models.decoder.planning import Instruction, StepPlan, StepValue, Way
from jaxcross.harness.models.decoder.subscripts import resized
from jaxcross.harness.models.decoder.tables import Positions, Tables, causal_mask_values

_COMPARISONS = ("ge", "gt", "le", "lt", "sub")


@dataclass(frozen=True)
class CachedDecoder:
    """A plan, ready to run.

    Attributes:
        slots: What each slot of the cache holds. A slot with None only completes its layer.
        masks: The `causal_mask_values` of each table.
    """

    plan: StepPlan
    slots: Mapping[CacheSlot, StepValue | None]
    masks: Mapping[StepValue, tuple[Any, Any] | None]

    @classmethod
    def of(cls, plan: StepPlan) -> CachedDecoder:
        """Lays out the cache of a plan."""
        tables = [each.value for each in plan.instructions if each.way is Way.TABLE]
        return cls(plan, _slots(plan), {x: causal_mask_values(x, plan.sizes) for x in tables})

    def step(
        self, weights: Sequence[Any], tokens: Any, positions: Any, cache: KeyValueCache
    ) -> jax.Array:
        """The logits of new tokens. See `LanguageProgram.step`."""
        batch, length = tokens.shape
        if self.plan.sizes[Role.BATCH] == 1 and batch != 1:
            joined = tokens.reshape(1, -1), positions.reshape(1, -1), _as_one_text(cache)
            return self.step(weights, *joined).reshape(batch, length, -1)
        for slot in (slot for slot, value in self.slots.items() if value is None):
            cache.extend(slot, jnp.zeros((batch, length, slot.heads, slot.depth), jnp.float32))
        step = _Step(self, weights, tokens, positions, cache)
        for instruction in self.plan.instructions:
            step.values[instruction.value] = step.run(instruction)
        return jnp.asarray(step.values[self.plan.instructions[-1].value], jnp.float32)


class _Step:
    def __init__(
        self,
        decoder: CachedDecoder,
        weights: Sequence[Any],
        tokens: Any,
        times: Any,
        cache: KeyValueCache,
    ) -> None:
        plan = decoder.plan
        self.decoder, self.tokens, self.cache = decoder, tokens, cache
        self.tables = Tables(dict(zip(plan.graph.weights, weights, strict=True)), plan.sizes)
        self.length = plan.sizes[Role.TIME]
        sinks = plan.sizes.get(Role.SINKS, self.length) - self.length
        self.positions = Positions(times, cache.positions, cache.visible, sinks)
        self.values: dict[StepValue, Any] = {}

    def run(self, instruction: Instruction) -> Any:
        value, sizes = instruction.value, self.positions.sizes
        operands = [self.values[operand] for operand in instruction.operands]
        match instruction.way:
            case Way.TOKENS:
                return self.tokens
            case Way.TABLE:
                return self.positions.look_up(self.tables, value, self.decoder.masks[value])
            case Way.COMPUTED:
                if value.node.name in _COMPARISONS and Role.TIME in roles_of(*value.layout):
                    operands = [self._compared(value, each) for each in instruction.operands]
                return resized(value.node, operands, shape_of(value.layout, sizes))
            case Way.SAME:
                return operands[0]
        x = tokens_first(operands[0], instruction.operands[0].layout, sizes)
        if instruction.way is Way.COUNTED:
            x = jnp.where(self.cache.visible[..., None], x[:, None], 0).sum(2, x.dtype)
        else:
            x = self._extended(value, x)
        return laid_out(x, value.layout, sizes)

    def _compared(self, result: StepValue, operand: StepValue) -> Any:
        """An operand of a mask that compares positions. A key that is not visible lies ahead."""
        x, roles = self.values[operand], roles_of(*operand.layout)
        if Role.KEYS not in roles or Role.TIME in roles or x.dtype.kind != "i":
            return x
        return jnp.where(self.positions.visible_in(result.layout), x, self.length + 1)

    def _extended(self, value: StepValue, new: Any) -> Any:
        slot = next(slot for slot, held in self.decoder.slots.items() if held == value)
        batch, length, width = new.shape
        x = new.astype(jnp.float32)
        if spare := slot.heads * slot.depth - width:
            x = jnp.pad(x, ((0, 0), (0, 0), (0, spare)))
        x = self.cache.extend(slot, x.reshape(batch, length, slot.heads, slot.depth))
        return x.reshape(*x.shape[:2], width + spare)[..., :width].astype(new.dtype)


def _as_one_text(cache: KeyValueCache) -> KeyValueCache:
    """The cache of a batch as that of one long text, whose parts do not see each other."""
    batch, length, places = cache.visible.shape
    own = jnp.arange(batch)[:, None, None, None] == jnp.arange(batch)[:, None]

    def extend(slot: CacheSlot, new: Any) -> Any:
        every = cache.extend(slot, new.reshape(batch, length, slot.heads, slot.depth))
        return every.reshape(1, batch * places, slot.heads, slot.depth)

    visible = (cache.visible[:, :, None] & own).reshape(1, batch * length, batch * places)
    return KeyValueCache(cache.positions.reshape(1, -1), visible, extend)


def _slots(plan: StepPlan) -> dict[CacheSlot, StepValue | None]:
    """Pairs keys with values. What else is cached, such as a mask of padding, takes their shape."""
    keys, values, others = _cached(plan)
    count = min(len(keys), len(values))
    others += [*keys[count:], *values[count:]]
    held: list[StepValue | None] = list(itertools.chain(*zip(keys, values, strict=False)))
    shapes = [_heads_and_depth(value) for value in held if value]
    usual = shapes[0] if shapes else (1, 1)
    for value in others:
        held.append(value)
        shapes.append(max(usual, _heads_and_depth(value), key=math.prod))
    while len(held) % 2 or not held:  # The clients need a layer, even of a model with no attention.
        held.append(None)
        shapes.append(shapes[-1] if shapes else usual)
    return {
        CacheSlot(n // 2, "value" if n % 2 else "key", *shape): value
        for n, (value, shape) in enumerate(zip(held, shapes, strict=True))
    }


def _cached(plan: StepPlan) -> tuple[list[StepValue], list[StepValue], list[StepValue]]:
    """The cached values that a product multiplies with queries, with weights, and all others."""
    origins, kinds = dict[StepValue, StepValue](), dict[StepValue, int]()
    for each in plan.instructions:
        roles = roles_of(*each.value.layout)
        read = [origins[operand] for operand in each.operands if operand in origins]
        if each.way is Way.CACHED:
            origins[each.value], kinds[each.value] = each.value, 2
        elif read and Role.TIME not in roles:
            origins[each.value] = read[0]
        elif each.value.node.name == "dot_general":
            kinds.update(dict.fromkeys(read, 0 if Role.KEYS in roles else 1))
    keys, values, others = ([x for x in kinds if kinds[x] == kind] for kind in range(3))
    return keys, values, others


def _heads_and_depth(value: StepValue) -> tuple[int, int]:
    *heads, depth = [1, *(f for f in factors_of(value.layout) if isinstance(f, int) and f > 1)]
    return math.prod(heads), depth
