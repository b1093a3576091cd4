"""Wraps a model of each JAX library for `ModelHarness`, importing that library only then.

Every `apply` made here survives cloudpickle, which carries models between workers. Each refuses a
model whose calls update variables that its outputs read: that one needs a `StatefulHarness`.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jaxcross.converters.signature import parameter_names
from jaxcross.harness.errors import UnusableModelError, UsageError
from jaxcross.harness.models import keras_calls
from jaxcross.harness.models.updates import Call, UpdateGuard, Variables, named_leaves, with_leaves

Method = str | Callable[..., Any] | None
Keywords = Mapping[str, Any] | None

PARAMETERS = "input_parameters"


@dataclass(frozen=True)
class Wrapped:
    """A library's model as `function(variables, *inputs, **keywords)`.

    Attributes:
        called: The user's own function or method, whose parameters name the inputs.
    """

    function: Callable[..., Any]
    variables: Any
    called: Callable[..., Any]

    def bound(self, keywords: Keywords) -> Callable[..., Any]:
        """The function with these keywords, as a harness or an entry point takes it."""
        function = functools.partial(self.function, **keywords or {})
        setattr(function, PARAMETERS, parameter_names(self.called))
        return function


def from_function(fn: Callable[..., Any]) -> Wrapped:
    """Wraps a function that has no weights of its own."""
    if not callable(fn):
        raise TypeError(f"from_function takes a function, not {type(fn).__name__}.")
    return Wrapped(lambda _, *xs, **kw: fn(*xs, **kw), None, fn)


def from_linen(module: Any, variables: Any, method: Method) -> Wrapped:
    """Wraps a Flax Linen module."""
    import flax.linen as nn
    from flax.errors import ModifyScopeVariableError

    require_module(module, nn.Module, "flax.linen.Module")
    guard = UpdateGuard("jaxcross.StatefulHarness.from_linen(module, variables, entries)")

    def apply(variables: Any, *xs: Any, **kw: Any) -> Any:
        def call(values: Variables) -> tuple[Any, Variables]:
            outputs, changed = module.apply(
                with_leaves(variables, values), *xs, method=method, **kw
            )
            return outputs, named_leaves(changed)

        try:
            result = module.apply(variables, *xs, method=method, **kw)
        except ModifyScopeVariableError as error:
            raise UnusableModelError(f"{guard.message('a variable')}\n{error}") from error
        if kw.get("mutable", False) is not False:
            guard.check(call, named_leaves(variables), named_leaves(result[1]))
        return result

    return Wrapped(apply, variables, bound_method(module, method or "__call__"))


def from_nnx(module: Any, method: Method) -> Wrapped:
    """Wraps a copy of a Flax NNX module. Its variables are its state, less the random streams."""
    from flax import nnx

    require_module(module, nnx.Module, "flax.nnx.Module")
    copy = nnx.clone(module)
    copy.eval()
    graph, *states = nnx.split(copy, nnx.RngState, ...)
    streams, state = states
    guard = UpdateGuard("jaxcross.StatefulHarness.from_nnx(module, entries)")

    def apply(state: Any, *xs: Any, **kw: Any) -> Any:
        whole = nnx.merge_state(streams, state)
        call = nnx_call(graph, whole, method, xs, kw)
        outputs, after = call({})
        guard.check(call, named_leaves(whole), after)
        return outputs

    return Wrapped(apply, state, bound_method(module, method or "__call__"))


def nnx_call(
    graph: Any, state: Any, method: Method, inputs: Sequence[Any], keywords: Mapping[str, Any]
) -> Call:
    """Returns a function that calls an NNX module on a copy of its state."""
    from flax import nnx

    def call(values: Variables) -> tuple[Any, Variables]:
        merged = nnx.merge(graph, with_leaves(state, values), copy=True)
        outputs = bound_method(merged, method)(*inputs, **keywords)
        return outputs, named_leaves(nnx.state(merged))

    return call


def from_equinox(module: Any, state: Any, vmap: bool, method: Method) -> Wrapped:
    """Wraps an Equinox module. Its variables are `module`, or `(module, state)`."""
    import equinox as eqx
    import jax

    require_module(module, eqx.Module, "equinox.Module")
    stateful = state is not None
    guard = UpdateGuard("jaxcross.StatefulHarness.from_equinox(module, entries, state=state)")

    def apply(variables: Any, *xs: Any, **kw: Any) -> Any:
        def call(*items: Any) -> Any:
            if not stateful:
                return bound_method(variables, method)(*items, **kw)

            def step(values: Variables) -> tuple[Any, Variables]:
                given = with_leaves({"state": variables[1]}, values)["state"]
                outputs, *_, new = bound_method(variables[0], method)(*items, given, **kw)
                return outputs, named_leaves({"state": new})

            outputs, after = step({})
            guard.check(step, named_leaves({"state": variables[1]}), after)
            return outputs

        return jax.vmap(call)(*xs) if vmap else call(*xs)

    module = eqx.nn.inference_mode(module)
    variables = (module, state) if stateful else module
    return Wrapped(apply, variables, bound_method(module, method or "__call__"))


def from_keras(model: Any, method: Method) -> Wrapped:
    """Wraps a Keras 3 model. Its variables are named as in `get_state_tree`."""
    from flax.traverse_util import unflatten_dict

    require_module(model, keras_calls.keras_on_jax().Layer, "keras.Model")
    called, unbound = keras_method(model, method), getattr(method, "__func__", method)
    pure, guard = keras_calls.PureKeras(model, called is model), UpdateGuard(keras_calls.REMEDY)
    listed = pure.values()
    unlisted = {
        name: listed.pop(name) for name in pure.names if name.startswith(keras_calls.UNLISTED)
    }

    def apply(variables: Any, *xs: Any, **kw: Any) -> Any:
        before = {**unlisted, **named_leaves(variables)}

        def call(values: Variables) -> tuple[Any, Variables]:
            return pure.call(keras_method(pure.model, unbound), {**before, **values}, *xs, **kw)

        outputs, after = call({})
        guard.check(call, before, after)
        return outputs

    return Wrapped(
        apply, unflatten_dict(listed, sep="/"), model.call if called is model else called
    )


def keras_method(model: Any, method: Method) -> Any:
    """A Keras model's method. `call` stands for the model itself, which adds casts and masks."""
    is_call = getattr(method, "__name__", method) in ("call", "__call__")
    return model if is_call else bound_method(model, method)


def bound_method(module: Any, method: Method) -> Any:
    """The module itself, or one of its methods."""
    if method is None:
        return module
    if isinstance(method, str):
        if not hasattr(module, method):
            raise UsageError(f"{type(module).__name__} has no method {method!r}.")
        return getattr(module, method)
    # A bound method would run the user's own module, and not the one with these variables.
    return functools.partial(getattr(method, "__func__", method), module)


def require_module(module: Any, kind: type, name: str) -> None:
    """Raises a TypeError unless the module is of this kind."""
    if not isinstance(module, kind):
        got = module if isinstance(module, type) else type(module)
        what = "the class" if isinstance(module, type) else "a"
        raise TypeError(f"Expected an instance of {name}, not {what} {got.__qualname__}.")


def input_parameters(apply: Callable[..., Any]) -> list[str]:
    """What the model's own code calls the inputs of a harness's `apply`."""
    if hasattr(apply, PARAMETERS):
        return list(getattr(apply, PARAMETERS))
    function, method = getattr(apply, "func", apply), getattr(apply, "keywords", {}).get("method")
    module, linen = getattr(function, "__self__", None), sys.modules.get("flax.linen")
    if linen and isinstance(module, linen.Module) and function.__name__ == "apply":
        return parameter_names(bound_method(module, method or "__call__"))
    return parameter_names(apply)[1:]


def entry_parameters(function: Any) -> list[str]:
    """What the model's own code calls the inputs of an entry point's function."""
    return list(getattr(function, PARAMETERS, None) or parameter_names(function)[2:])
