"""Computes what does not depend on the tokens, such as angles and masks, at given positions."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcross.converters.ir.ops.layers import ABSORBING
from jaxcross.harness.models.decoder.graph import TraceNode
from jaxcross.harness.models.decoder.layouts import (
    Axis,
    Layout,
    Role,
    Sizes,
    factors_of,
    reshaped,
    roles_of,
    shape_of,
    size_of,
)
from jaxcross.harness.models.decoder.planning import StepValue
from jaxcross.harness.models.decoder.subscripts import resized, subscripts_of

_HIGHEST_FILL = -1e4


class Tables:
    """Computes parts of nodes. No more of a node is computed than the part that is asked for.

    Attributes:
        traced: The size of each role in the trace.
    """

    def __init__(self, weights: Mapping[TraceNode, Any], traced: Sizes) -> None:
        self.traced, self._whole = traced, dict(weights)

    def whole(self, node: TraceNode) -> Any:
        """All of a node."""
        if node not in self._whole:
            operands = list(map(self.whole, node.operands))
            self._whole[node] = node.compute(operands) if node.chain else node.constant
        return self._whole[node]

    def part(self, node: TraceNode, indices: Mapping[int, Any]) -> Any:
        """A node at a vector of indices for each of some axes."""

        @functools.cache
        def part(node: TraceNode, axes: tuple[int | None, ...]) -> Any:
            """`axes` names for each axis of the node the vector that indexes it, if one does."""
            own = {axis: indices[n] for axis, n in enumerate(axes) if n is not None}
            if not own:
                return self.whole(node)
            shape = [own[a].shape[0] if a in own else size for a, size in enumerate(node.shape)]
            if (axis := _counting_axis(node)) in own:
                return lax.broadcast_in_dim(own[axis].astype(node.aval.dtype), shape, [axis])
            subscripts = subscripts_of(node)
            if node.name not in ("broadcast_in_dim", "iota") and set(own).difference(*subscripts):
                return functools.reduce(_taken, own.items(), self.whole(node))
            operands = [
                part(x, tuple(None if n is None or n < 0 else axes[n] for n in each))
                for x, each in zip(node.operands, subscripts, strict=True)
            ]
            return resized(node, operands, shape)

        return part(node, tuple(a if a in indices else None for a in range(len(node.shape))))

    def first_rows(self, value: StepValue, sizes: Sizes) -> Any:
        """A value for rows that count from 0. There may be more of them than in the trace."""
        node, shape = value.node, shape_of(value.layout, sizes)
        if node.name == "reshape" and node.params["dimensions"] is None:
            (x,) = node.operands
            if layout := reshaped(value.layout, x.shape, self.traced):
                return resized(node, [self.first_rows(StepValue(x, layout), sizes)], shape)
        axes = (n for n, axis in enumerate(value.layout) if roles_of(axis))
        return self.part(node, {n: jnp.arange(shape[n]) for n in axes})

    def of_text(self, value: StepValue, times: Any, keys: Any) -> Any:
        """A value for one text, at the positions of queries and keys, with an axis a factor."""
        places = {Role.BATCH: jnp.zeros(1, jnp.int32), Role.TIME: times, Role.KEYS: keys}
        indices = {
            n: self._indices(axis, places)
            for n, axis in enumerate(value.layout)
            if roles_of(axis) and value.node.shape[n] > 1
        }
        sizes = {role: each.shape[0] for role, each in places.items()}
        x = jnp.broadcast_to(self.part(value.node, indices), shape_of(value.layout, sizes))
        return x.reshape([size_of(factor, sizes) for factor in factors_of(value.layout)])

    def _indices(self, axis: Axis, places: Mapping[Role, Any]) -> Any:
        first, *rest = (places[f] if isinstance(f, Role) else jnp.arange(f) for f in axis)
        for factor, own in zip(axis[1:], rest, strict=True):
            first = (first[:, None] * size_of(factor, self.traced) + own).ravel()
        return first


def _counting_axis(node: TraceNode) -> int:
    """The axis along which a node is `arange`, JAX's or NumPy's, or else -1."""
    if node.name == "iota":
        return int(node.params["dimension"])
    size = node.aval.size
    is_vector = node.constant is not None and size in node.shape
    counts = is_vector and np.array_equal(np.ravel(node.constant), np.arange(size))
    return node.shape.index(size) if counts else -1


def _taken(x: Any, along: tuple[int, Any]) -> Any:
    return jnp.take(x, along[1], along[0], mode="clip")


def causal_mask_values(value: StepValue, traced: Sizes) -> tuple[Any, Any] | None:
    """What a table has for keys up to the query and for later keys, if each is one number."""
    if value.node.from_weights or not {Role.TIME, Role.KEYS} <= set(roles_of(*value.layout)):
        return None
    factors = factors_of(value.layout)

    def compare() -> tuple[Any, Any, Any]:
        every = jnp.arange(traced[Role.TIME])
        x = Tables({}, traced).of_text(value, every, every)
        x = jnp.moveaxis(x, (factors.index(Role.TIME), factors.index(Role.KEYS)), (-2, -1))
        shown, hidden = (x[(0,) * (x.ndim - 1) + (key,)] for key in (0, 1))
        return shown, hidden, jnp.all(x == jnp.where(every <= every[:, None], shown, hidden))

    shown, hidden, is_causal = jax.device_get(jax.jit(compare).lower().compile()())
    return (_hardened(shown), _hardened(hidden)) if is_causal else None


def _hardened(number: Any) -> Any:
    """Lowers a fill such as -1e9 until no score can outweigh it, so that attention is fused."""
    is_fill = number.dtype == np.float32 and ABSORBING < number <= _HIGHEST_FILL
    return np.float32(2 * ABSORBING) if is_fill else number


@dataclass(frozen=True)
class Positions:
    """Where a decoding step stands. The arrays are as in `KeyValueCache`.

    Attributes:
        sinks: How many columns attention adds to its scores.
    """

    times: Any
    keys: Any
    visible: Any
    sinks: int

    @property
    def sizes(self) -> Sizes:
        """The size of each role."""
        b, t, n = self.visible.shape
        return {Role.BATCH: b, Role.TIME: t, Role.ROWS: t, Role.KEYS: n, Role.SINKS: n + self.sinks}

    def look_up(self, tables: Tables, value: StepValue, mask: tuple[Any, Any] | None) -> Any:
        """A table at these positions. A key that is not visible gets what a later key would.

        Args:
            mask: The table's `causal_mask_values`.
        """
        roles, shape = roles_of(*value.layout), shape_of(value.layout, self.sizes)
        if not roles:
            return tables.whole(value.node)
        if Role.ROWS in roles or Role.SINKS in roles:
            return tables.first_rows(value, self.sizes)
        if mask and mask[0] == mask[1]:
            return jnp.broadcast_to(mask[0], shape)
        if mask:
            x = self.visible_in(value.layout)
            is_same = mask[0].dtype == bool and mask[0]
            return jnp.broadcast_to(x if is_same else jnp.where(x, *mask), shape)
        x = jax.vmap(functools.partial(tables.of_text, value))(self.times, self.keys)
        if Role.BATCH in roles:
            x = jnp.swapaxes(x, 0, 1 + factors_of(value.layout).index(Role.BATCH))
        x = x.reshape(x.shape[1:])
        if Role.TIME in roles and Role.KEYS in roles:
            later = tables.of_text(value, jnp.zeros(1, jnp.int32), jnp.ones(1, jnp.int32))
            x = jnp.where(self._visible_by_factor(value.layout), x, later)
        return x.reshape(shape)

    def visible_in(self, layout: Layout) -> Any:
        """`visible`, as an array that broadcasts to a layout with queries and keys."""
        kept = tuple(axis if roles_of(axis) else (1,) for axis in layout)
        sizes = [size_of(factor, self.sizes) for factor in factors_of(kept)]
        x = jnp.broadcast_to(self._visible_by_factor(kept), sizes)
        return x.reshape(shape_of(kept, self.sizes))

    def _visible_by_factor(self, layout: Layout) -> Any:
        factors, order = factors_of(layout), [Role.BATCH, Role.TIME, Role.KEYS]
        places = [factors.index(role) if role in factors else -1 for role in order]
        x = jnp.transpose(self.visible, sorted(range(3), key=places.__getitem__))
        return x.reshape([self.sizes[f] if isinstance(f, Role) else 1 for f in factors])
