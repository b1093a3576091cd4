"""Pytrees are handled here, once: everything downstream sees flat lists of arrays."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.ir.shape_specs import (
    check_constraints,
    symbols_in,
    symbols_of,
    with_unknowns_named,
)
from jaxcross.converters.program import Program
from jaxcross.converters.signature import Names, argument_names, result_names
from jaxcross.harness.models import keras_calls
from jaxcross.harness.models.example import Row
from jaxcross.harness.models.libraries import input_parameters
from jaxcross.harness.models.model import ModelHarness


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _as_array(leaf: Any) -> jax.Array:
    """A leaf as JAX would take it (64 bits narrowed), and a random key as its uint32 data."""
    if isinstance(leaf, np.ndarray):  # Unlike `asarray`, this shares memory where it can.
        shared: jax.Array = jax.device_put(leaf)
        return shared
    return jax.random.key_data(leaf) if _is_key(leaf) else jnp.asarray(leaf)


def _like(leaf: Any, array: Any) -> Any:
    """Undoes `_as_array`."""
    if _is_key(leaf):
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf))
    if type(leaf) in (int, float, complex):  # Stays weakly typed: 0.5 * bfloat16 is bfloat16.
        return jax.lax.full_like(leaf, array)
    return jnp.asarray(array)


def leaf_paths(root: str, tree: Any) -> list[str]:
    """Names each leaf as Python would reach it, such as `output['logits']`."""
    return [root + jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(tree)]


@dataclass(frozen=True, eq=False)
class FlatModel:
    """A function of flat weights and flat inputs: a plain model, or one entry point.

    Attributes:
        state_leaves: How many of the last inputs and outputs are the state.
    """

    harness: ModelHarness
    weights: list[jax.Array]
    inputs: Arrays
    input_paths: list[str]
    state_leaves: int = 0
    # The names of the last call's outputs, which saves tracing the model once more.
    _result_names: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, harness: ModelHarness) -> FlatModel:
        """Flattens a model. Leaves of its variables that are no arrays stay as they are."""
        weights, inputs = flat_weights(harness.variables), list(harness.inputs)
        return cls(harness, weights, flat_inputs(inputs), leaf_paths("inputs", inputs))

    @property
    def own_inputs(self) -> Arrays:
        """The example's inputs, without the state."""
        return self.inputs[: len(self.inputs) - self.state_leaves]

    @property
    def weight_paths(self) -> list[str]:
        """Where each weight stands in the model's variables."""
        variables = self.harness.variables
        leaves = zip(leaf_paths("variables", variables), jax.tree.leaves(variables), strict=True)
        return [path for path, leaf in leaves if _is_weight(leaf)]

    def structured(self, weights: Sequence[Any], *inputs: Any) -> Any:
        """Runs the model on flat arrays, and returns its own pytree."""
        remaining = iter(weights)
        variables = jax.tree.map(
            lambda leaf: _like(leaf, next(remaining)) if _is_weight(leaf) else leaf,
            self.harness.variables,
        )
        leaves, structure = jax.tree.flatten(list(self.harness.inputs))
        arguments = [_like(leaf, array) for leaf, array in zip(leaves, inputs, strict=True)]
        given = jax.tree.unflatten(structure, arguments)
        result = keras_calls.guarded(functools.partial(self.harness.apply, variables, *given))
        self._result_names[:] = result_names(result)
        return result

    def names(self) -> Names:
        """What files call the inputs and outputs."""
        harness = self.harness
        if not self._result_names:
            jax.eval_shape(self.apply, self.weights, *self.inputs)
        inputs = argument_names(input_parameters(harness.apply), list(harness.inputs))
        return Names(harness.input_names or inputs, harness.output_names or self._result_names[:])

    def apply(self, weights: Sequence[Any], *inputs: Any) -> list[jax.Array]:
        """Runs the model on flat arrays, and returns flat arrays."""
        return self.flat_outputs(self.structured(weights, *inputs))

    @staticmethod
    def flat_outputs(outputs: Any) -> list[jax.Array]:
        """The leaves of what `structured` returned."""
        return [_as_array(leaf) for leaf in jax.tree.leaves(outputs)]

    def program(self, row: Row) -> Program:
        """The model as converters see it in one row."""
        specs = with_unknowns_named(self._spec_per_leaf(row))
        stated = self.harness.polymorphic_constraints
        symbols = symbols_of(specs)
        check_constraints(stated or (), [symbols, *map(symbols_of, row.variants)])
        constraints = tuple(c for c in stated or () if symbols and set(symbols_in(c)) <= symbols)
        scope = jax.export.SymbolicScope(constraints)
        input_specs = []
        for spec, array in zip(specs, self.inputs, strict=True):
            shape = jax.export.symbolic_shape(spec, scope=scope, like=array.shape)
            input_specs.append(jax.ShapeDtypeStruct(shape, array.dtype))  # type: ignore[no-untyped-call]
        described = row.name, self.apply, self.weights, input_specs, self.input_paths, constraints
        return Program(
            *described,
            names=self.names,
            weight_paths=self.weight_paths,
            example=self.inputs,
        )

    def _spec_per_leaf(self, row: Row) -> list[str | None]:
        if row.shapes is None:
            return [None] * len(self.inputs)
        if len(row.shapes) != len(self.harness.inputs):
            raise ValueError(
                f"The variant {list(row.shapes)} has {len(row.shapes)} shape specs, but the model "
                f"has {len(self.harness.inputs)} inputs. Give one spec, or None, for each input."
            )
        specs: list[str | None] = []

        def spread(spec: str | None, subtree: Any) -> None:
            for leaf in jax.tree.leaves(subtree):
                if spec and _is_key(leaf) and "..." not in spec:  # Key data has one more axis.
                    axes = spec.strip().removeprefix("(").removesuffix(")").strip(", ")
                    specs.append(f"{axes}, ..." if axes else None)
                else:
                    specs.append(spec)

        jax.tree.map(
            spread, list(row.shapes), list(self.harness.inputs), is_leaf=lambda x: x is None
        )
        return specs


def flat_weights(variables: Any) -> list[jax.Array]:
    """The arrays among a model's variables."""
    return [_as_array(leaf) for leaf in jax.tree.leaves(variables) if _is_weight(leaf)]


def flat_inputs(inputs: Sequence[Any]) -> Arrays:
    """The leaves of a model's arguments as NumPy arrays."""
    return flat_arrays("inputs", list(inputs))


def flat_arrays(root: str, arguments: Any) -> Arrays:
    """The leaves of any pytree. `root` names it in an error."""
    arrays = []
    for path, leaf in zip(leaf_paths(root, arguments), jax.tree.leaves(arguments), strict=True):
        if not (_is_weight(leaf) or isinstance(leaf, bool | int | float | complex)):
            raise TypeError(
                f"{path} is {type(leaf).__name__}, not an array or a number. "
                "Bind such arguments inside `apply`."
            )
        arrays.append(np.array(_as_array(leaf)))
    return arrays


def _is_weight(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic)
