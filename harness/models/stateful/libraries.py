"""Stateful harnesses for modules, as each library has people write state."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax

from jaxcross.converters.signature import parameter_names
from jaxcross.harness.models.libraries import (
    PARAMETERS,
    Keywords,
    Method,
    bound_method,
    require_module,
)
from jaxcross.harness.models.stateful.harness import EntryPoint, Methods, StatefulHarness


def from_linen(
    module: Any,
    variables: Any,
    entries: Methods,
    *,
    mutable: str | Sequence[str] | None = None,
    apply_kwargs: Keywords = None,
    **options: Any,
) -> StatefulHarness:
    """The state starts as `variables` has it."""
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
    """Each method is traced once, to see which variables it updates."""
    from flax import nnx

    require_module(module, nnx.Module, "flax.nnx.Module")
    copy = nnx.clone(module)
    copy.eval()
    graph, whole = nnx.split(copy)
    changed: set[Any] = set()

    def run(method: Method, states: Sequence[Any], xs: Any, kw: Any) -> tuple[Any, Any]:
        merged = nnx.merge(graph, *states, copy=True)
        outputs = bound_method(merged, method)(*xs, **kw)
        return nnx.state(merged), outputs

    def watch(method: Method, state: Any, *xs: Any, **kw: Any) -> None:
        after = dict(nnx.to_flat_state(run(method, [state], xs, kw)[0]))
        for path, variable in nnx.to_flat_state(state):
            pairs = zip(jax.tree.leaves(variable), jax.tree.leaves(after[path]), strict=True)
            if any(old is not new for old, new in pairs):
                changed.add(path)

    for point in _entry_points(copy, entries, watch, apply_kwargs).values():
        assert callable(point.fn)
        jax.eval_shape(point.fn, whole, *point.inputs)

    def is_state(path: Any, variable: Any) -> bool:
        return path in changed

    def step(method: Method, fixed: Any, state: Any, *xs: Any, **kw: Any) -> Any:
        after, outputs = run(method, [fixed, state], xs, kw)
        return nnx.filter_state(after, is_state), outputs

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
    """In inference mode."""
    import equinox as eqx

    require_module(module, eqx.Module, "equinox.Module")

    def step(method: Method, model: Any, state: Any, *xs: Any, **kw: Any) -> Any:
        if state is None:
            return None, bound_method(model, method)(*xs, **kw)
        outputs, new = bound_method(model, method)(*xs, state, **kw)
        return new, outputs

    points = _entry_points(module, entries, step, apply_kwargs)
    return StatefulHarness(eqx.nn.inference_mode(module), state, points, **options)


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
        fn = functools.partial(step, point.fn, **apply_kwargs or {})
        setattr(fn, PARAMETERS, parameter_names(bound_method(module, point.fn)))
        points[name] = replace(point, fn=fn)
    return points
