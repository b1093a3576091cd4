"""Finds the state of a module, as each library has people write it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax

from jaxcross.harness.models import keras_calls
from jaxcross.harness.models.libraries import (
    Method,
    bound_method,
    keras_method,
    nnx_call,
    require_module,
)
from jaxcross.harness.models.updates import Call, named_leaves, updated, with_leaves

# Gives each entry point's method, example inputs and keywords, once the module's type is checked.
Calls: TypeAlias = Callable[[], Sequence[tuple[Method, Sequence[Any], Any]]]


@dataclass(frozen=True)
class SplitModule:
    """A module with its state set apart.

    Attributes:
        step: `step(method, variables, state, *inputs, **keywords)` returns `(state, outputs)`.
    """

    step: Callable[..., Any]
    variables: Any
    state: Any


def from_linen(module: Any, variables: Any, mutable: str | Sequence[str] | None) -> SplitModule:
    """Splits a Flax Linen module. The state starts as `variables` has it."""
    import flax.linen as nn

    require_module(module, nn.Module, "flax.linen.Module")
    names = [mutable] if isinstance(mutable, str) else mutable
    names = [name for name in variables if name == "cache"] if names is None else list(names)
    if missing := [name for name in names if name not in variables]:
        raise ValueError(
            f"The variables have no collection {missing[0]!r}, only {', '.join(variables)}. "
            "Make them with `init`, in the mode in which the module keeps its state."
        )

    def step(method: Method, fixed: Any, state: Any, *xs: Any, **kw: Any) -> Any:
        call = functools.partial(module.apply, {**fixed, **state}, *xs, method=method, **kw)
        outputs, changed = call(mutable=names) if names else (call(), {})
        return {**state, **changed}, outputs

    fixed = {name: tree for name, tree in variables.items() if name not in names}
    return SplitModule(step, fixed, {name: variables[name] for name in names})


def from_nnx(module: Any, calls: Calls) -> SplitModule:
    """Splits a Flax NNX module. Each method is traced to see which variables it updates."""
    from flax import nnx

    require_module(module, nnx.Module, "flax.nnx.Module")
    copy = nnx.clone(module)
    copy.eval()
    graph, whole = nnx.split(copy)
    changed = _updated_by_any(calls, whole, functools.partial(nnx_call, graph))

    def is_state(path: Any, variable: Any) -> bool:
        name = "/".join(map(str, path))
        return any(leaf == name or leaf.startswith(f"{name}/") for leaf in changed)

    def step(method: Method, fixed: Any, state: Any, *xs: Any, **kw: Any) -> Any:
        outputs, after = nnx_call(graph, nnx.merge_state(fixed, state), method, xs, kw)({})
        return with_leaves(state, {name: after[name] for name in named_leaves(state)}), outputs

    state, fixed = nnx.split_state(whole, is_state, ...)
    return SplitModule(step, fixed, state)


def from_equinox(module: Any, state: Any) -> SplitModule:
    """Splits an Equinox module, in inference mode."""
    import equinox as eqx

    require_module(module, eqx.Module, "equinox.Module")

    def step(method: Method, model: Any, state: Any, *xs: Any, **kw: Any) -> Any:
        if state is None:
            return None, bound_method(model, method)(*xs, **kw)
        outputs, new = bound_method(model, method)(*xs, state, **kw)
        return new, outputs

    return SplitModule(step, eqx.nn.inference_mode(module), state)


def from_keras(model: Any, calls: Calls) -> SplitModule:
    """Splits a Keras model. Each method is traced to see which variables it updates."""
    from flax.traverse_util import unflatten_dict

    require_module(model, keras_calls.keras_on_jax().Layer, "keras.Model")
    pure = keras_calls.PureKeras(model, needs_build=False)

    def call_of(variables: Any, method: Method, xs: Any, kw: Any) -> Call:
        called = keras_method(pure.model, method)
        return lambda values: pure.call(called, {**variables, **values}, *xs, **kw)

    def step(method: Method, fixed: Any, state: Any, *xs: Any, **kw: Any) -> Any:
        before = named_leaves(state)
        outputs, after = call_of(named_leaves(fixed), method, xs, kw)(before)
        return with_leaves(state, {name: after[name] for name in before}), outputs

    values = pure.values()
    changed = _updated_by_any(calls, values, call_of)
    fixed = unflatten_dict({name: x for name, x in values.items() if name not in changed}, sep="/")
    state = unflatten_dict({name: x for name, x in values.items() if name in changed}, sep="/")
    return SplitModule(step, fixed, state)


def _updated_by_any(
    calls: Calls, variables: Any, call_of: Callable[[Any, Method, Any, Any], Call]
) -> set[str]:
    """The `named_leaves` of the variables to which some entry point gives other values."""
    changed: set[str] = set()

    def watch(method: Method, keywords: Any, variables: Any, *xs: Any) -> None:
        changed.update(updated(call_of(variables, method, xs, keywords), named_leaves(variables)))

    for method, inputs, keywords in calls():
        jax.eval_shape(functools.partial(watch, method, keywords), variables, *inputs)
    return changed
