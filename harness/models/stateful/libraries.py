"""Stateful harnesses for modules, as each library has people write state."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax

from jaxcross.converters.signature import parameter_names
from jaxcross.harness.models import keras_calls
from jaxcross.harness.models.libraries import (
    PARAMETERS,
    Keywords,
    Method,
    bound_method,
    keras_method,
    nnx_call,
    require_module,
)
from jaxcross.harness.models.stateful.harness import EntryPoint, Methods, StatefulHarness
from jaxcross.harness.models.updates import Call, named_leaves, updated, with_leaves


def from_linen(
    module: Any,
    variables: Any,
    entries: Methods,
    *,
    mutable: str | Sequence[str] | None = None,
    apply_kwargs: Keywords = None,
    **options: Any,
) -> StatefulHarness:
    """Wraps a Flax Linen module. The state starts as `variables` has it."""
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
    points = _entry_points(module, entries, step, apply_kwargs)
    return StatefulHarness(fixed, {name: variables[name] for name in names}, points, **options)


def from_nnx(
    module: Any, entries: Methods, *, apply_kwargs: Keywords = None, **options: Any
) -> StatefulHarness:
    """Wraps a Flax NNX module. Each method is traced to see which variables it updates."""
    from flax import nnx

    require_module(module, nnx.Module, "flax.nnx.Module")
    copy = nnx.clone(module)
    copy.eval()
    graph, whole = nnx.split(copy)
    changed = _updated_by_any(
        copy, entries, apply_kwargs, whole, functools.partial(nnx_call, graph)
    )

    def is_state(path: Any, variable: Any) -> bool:
        name = "/".join(map(str, path))
        return any(leaf == name or leaf.startswith(f"{name}/") for leaf in changed)

    def step(method: Method, fixed: Any, state: Any, *xs: Any, **kw: Any) -> Any:
        outputs, after = nnx_call(graph, nnx.merge_state(fixed, state), method, xs, kw)({})
        return with_leaves(state, {name: after[name] for name in named_leaves(state)}), outputs

    state, fixed = nnx.split_state(whole, is_state, ...)
    return StatefulHarness(
        fixed, state, _entry_points(copy, entries, step, apply_kwargs), **options
    )


def from_equinox(
    module: Any,
    entries: Methods,
    *,
    state: Any = None,
    apply_kwargs: Keywords = None,
    **options: Any,
) -> StatefulHarness:
    """Wraps an Equinox module, in inference mode."""
    import equinox as eqx

    require_module(module, eqx.Module, "equinox.Module")

    def step(method: Method, model: Any, state: Any, *xs: Any, **kw: Any) -> Any:
        if state is None:
            return None, bound_method(model, method)(*xs, **kw)
        outputs, new = bound_method(model, method)(*xs, state, **kw)
        return new, outputs

    points = _entry_points(module, entries, step, apply_kwargs)
    return StatefulHarness(eqx.nn.inference_mode(module), state, points, **options)


def from_keras(
    model: Any, entries: Methods, *, apply_kwargs: Keywords = None, **options: Any
) -> StatefulHarness:
    """Wraps a Keras model. Each method is traced to see which variables it updates."""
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
    changed = _updated_by_any(model, entries, apply_kwargs, values, call_of)
    fixed = unflatten_dict({name: x for name, x in values.items() if name not in changed}, sep="/")
    state = unflatten_dict({name: x for name, x in values.items() if name in changed}, sep="/")
    points = _entry_points(model, entries, step, apply_kwargs)
    return StatefulHarness(fixed, state, points, **options)


def _updated_by_any(
    module: Any,
    entries: Methods,
    apply_kwargs: Keywords,
    variables: Any,
    call_of: Callable[[Any, Method, Any, Any], Call],
) -> set[str]:
    """The `named_leaves` of the variables to which some entry point gives other values."""
    changed: set[str] = set()

    def watch(method: Method, variables: Any, *xs: Any, **kw: Any) -> None:
        changed.update(updated(call_of(variables, method, xs, kw), named_leaves(variables)))

    for point in _entry_points(module, entries, watch, apply_kwargs).values():
        assert callable(point.fn)
        jax.eval_shape(point.fn, variables, *point.inputs)
    return changed


def _entry_points(
    module: Any, entries: Methods, step: Callable[..., Any], apply_kwargs: Keywords
) -> dict[str, EntryPoint]:
    points = {}
    for name, entry in entries.items():
        point = entry if isinstance(entry, EntryPoint) else EntryPoint(name, entry)
        if isinstance(point.fn, str) and not callable(getattr(type(module), point.fn, None)):
            raise ValueError(
                f"{type(module).__name__} has no method {point.fn!r}. Name the one that is meant: "
                f'{{"{name}": jaxcross.EntryPoint("__call__", inputs)}}.'
            )
        method = getattr(point.fn, "__func__", point.fn)
        fn = functools.partial(step, method, **apply_kwargs or {})
        setattr(fn, PARAMETERS, parameter_names(bound_method(module, point.fn)))
        points[name] = replace(point, fn=fn)
    return points
