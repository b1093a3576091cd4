"""Ops on typed random keys, computed on the uint32 words of the keys."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcross.converters import jax_compat
from jaxcross.converters.ir.graph import Op
from jaxcross.converters.lowering.carrying import join, split
from jaxcross.converters.lowering.errors import Refused
from jaxcross.converters.lowering.rules import kernel_calls as k


def rule(op: Op, *args: Array) -> Any:
    """Lowers an op that takes or makes keys."""
    if op.name not in _RULES:
        raise Refused("not on random keys")
    if op.partitionable is None:
        return _RULES[op.name](op, *args)
    with jax.threefry_partitionable(op.partitionable):
        return _RULES[op.name](op, *args)


def _unwrap(op: Op, keys: Array) -> Array:
    shape = jax_compat.key_generator(keys.dtype).key_shape
    return jnp.stack(split(keys), axis=-1).reshape(*keys.shape, *shape)


def _wrap(op: Op, words: Array) -> Array:
    return join(op.dtype, *jnp.unstack(words.reshape(*op.shape, -1), axis=-1))


def _each(function: Callable[..., Any], rank: int, *args: Array) -> Any:
    for _ in range(rank):
        function = jax.vmap(function)
    return function(*args)


def _seed(op: Op, seeds: Array) -> Array:
    return _wrap(op, _each(op["impl"].seed, seeds.ndim, seeds))


def _split(op: Op, keys: Array) -> Array:
    generator = jax_compat.key_generator(keys.dtype)
    return _wrap(op, _each(lambda w: generator.split(w, op["shape"]), keys.ndim, _unwrap(op, keys)))


def _fold_in(op: Op, keys: Array, data: Array) -> Array:
    fold_in = jax_compat.key_generator(keys.dtype).fold_in
    words = _unwrap(op, k.broadcast(keys, op.shape))
    return _wrap(op, _each(fold_in, len(op.shape), words, k.broadcast(data, op.shape)))


def _bits(op: Op, keys: Array) -> Any:
    draw = jax_compat.bit_source(keys.dtype, op.name, op.params)
    return _each(draw, keys.ndim, _unwrap(op, keys))


def _equal(op: Op, x: Array, y: Array) -> Array:
    same: Array = functools.reduce(operator.and_, map(operator.eq, split(x), split(y)))
    return same if op.name == "eq" else ~same


def _gamma(op: Op, keys: Array, alpha: Array) -> Any:
    return jax_compat.sampler(op.name)(keys, alpha, log_space=op["log_space"], use_vmap=True)


def _poisson(op: Op, keys: Array, rate: Array) -> Any:
    return jax_compat.sampler(op.name)(keys, rate, dtype=op["dtype"])


_RULES: dict[str, Callable[..., Any]] = {
    "eq": _equal,
    "ne": _equal,
    "random_bits": _bits,
    "random_fold_in": _fold_in,
    "random_gamma": _gamma,
    "random_poisson": _poisson,
    "random_seed": _seed,
    "random_split": _split,
    "random_unwrap": _unwrap,
    "random_wrap": _wrap,
    "raw_bits": _bits,
}
