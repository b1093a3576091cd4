"""Where an array has the batch and the positions, also after reshapes have merged axes."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp


class Role(enum.Enum):
    """What a factor of an axis runs over."""

    BATCH = enum.auto()
    TIME = enum.auto()  # The positions. In a decoding step, those of the new tokens.
    KEYS = enum.auto()  # The places of the cache.
    SINKS = enum.auto()  # Those places with some more, which only take weight from the others.
    ROWS = enum.auto()  # The new tokens as rows to sort or index, numbered from 0.


Factor: TypeAlias = Role | int
# An axis of `batch * time * 2` elements is `(Role.BATCH, Role.TIME, 2)`.
Axis: TypeAlias = tuple[Factor, ...]
Layout: TypeAlias = tuple[Axis, ...]
Sizes: TypeAlias = Mapping[Role, Any]


def plain(shape: Iterable[int]) -> Layout:
    """The layout with no roles."""
    return tuple((size,) for size in shape)


def factors_of(layout: Layout) -> list[Factor]:
    """The factors of all axes, in order."""
    return [factor for axis in layout for factor in axis]


def roles_of(*axes: Axis) -> list[Role]:
    """The roles among the factors of some axes, in order."""
    return [factor for factor in factors_of(axes) if isinstance(factor, Role)]


def renamed(layout: Layout, old: Role, new: Role) -> Layout:
    """The layout with one role in the place of another."""
    return tuple(tuple(new if factor is old else factor for factor in axis) for axis in layout)


def size_of(factor: Factor, sizes: Sizes) -> Any:
    """A factor's size, which may be symbolic."""
    return sizes[factor] if isinstance(factor, Role) else factor


def shape_of(layout: Layout, sizes: Sizes) -> tuple[Any, ...]:
    """The shape of an array with this layout."""
    return tuple(math.prod(size_of(factor, sizes) for factor in axis) for axis in layout)


def reshaped(layout: Layout, shape: Sequence[int], sizes: Sizes) -> Layout | None:
    """The layout after a reshape, or None if that cuts through a role."""
    left, axes = _merged(factors_of(layout)), []
    for size in shape:
        axis: list[Factor] = []
        while size > 1:
            factor = left.pop(0)
            if isinstance(factor, int) and factor > size and factor % size == 0:
                left.insert(0, factor // size)
                factor = size
            size, rest = divmod(size, size_of(factor, sizes))
            if rest:
                return None
            axis.append(factor)
        axes.append(tuple(axis or [1]))
    return tuple(axes)


def _merged(factors: Iterable[Factor]) -> list[Factor]:
    merged: list[Factor] = []
    for factor in factors:
        if isinstance(factor, int) and merged and isinstance(last := merged[-1], int):
            merged[-1] = last * factor
        elif factor != 1:
            merged.append(factor)
    return merged


def tokens_first(x: Any, layout: Layout, sizes: Sizes) -> Any:
    """An array with one axis of positions as `[batch, positions, everything else]`."""
    factors, order = factors_of(layout), _order(layout)
    x = jnp.transpose(x.reshape([size_of(factor, sizes) for factor in factors]), order)
    length = sizes[Role.KEYS if Role.KEYS in factors else Role.TIME]
    return x.reshape(sizes[Role.BATCH], length, math.prod(f for f in factors if isinstance(f, int)))


def laid_out(x: Any, layout: Layout, sizes: Sizes) -> Any:
    """Undoes `tokens_first`."""
    factors, order = factors_of(layout), _order(layout)
    x = x.reshape([size_of(factors[place], sizes) for place in order])
    return jnp.transpose(x, sorted(order, key=order.__getitem__)).reshape(shape_of(layout, sizes))


def _order(layout: Layout) -> list[int]:
    factors = factors_of(layout)
    ranks = [0 if f is Role.BATCH else 1 if isinstance(f, Role) else 2 for f in factors]
    return sorted(range(len(factors)), key=ranks.__getitem__)
