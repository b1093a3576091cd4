"""Makes a `ModelHarness` from a model of each JAX library, importing that library only then.

Every `apply` made here survives cloudpickle, which carries models between workers. Each refuses a
model whose calls update variables that its outputs read: that one needs a `StatefulHarness`.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxcross.converters.signature import parameter_names
from jaxcross.harness.errors import UnusableModelError, UsageError
from jaxcross.harness.models import keras_calls
from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.models.updates import Call, UpdateGuard, Variables, named_leaves, with_leaves

Method = str | Callable[..., Any] | None
Keywords = Mapping[str, Any] | None

_OPTIONS = (
    "rtol",
    "atol",
    "polymorphic_constraints",
    "sample",
    "input_names",
    "output_names",
    "metric",
)
PARAMETERS = "input_parameters"


def from_function(
    fn: Callable[..., Any], inputs: Sequence[Any], *, apply_kwargs: Keywords = None, **options: Any
) -> ModelHarness:
    """A function with no weights of its own, called as `fn(*inputs, **apply_kwargs)`.

    `options` are the optional attributes of `ModelHarness`, here and in the other constructors.
    """
    if not callable(fn):
        raise TypeError(f"from_function takes a function, not {type(fn).__name__}.")
    return _harness(lambda _, *xs, **kw: fn(*xs, **kw), None, inputs, apply_kwargs, options, fn)


def from_linen(
    module: Any,
    variables: Any,
    inputs: Sequence[Any],
    *,
    method: Method = None,
    apply_kwargs: Keywords = None,
    **options: Any,
) -> ModelHarness:
    """A Flax Linen module, with its variables as `init` returns them.

    Example:
        ModelHarness.from_linen(net, variables, [x], apply_kwargs={"train": False})
    """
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

    return _harness(
        apply, variables, inputs, apply_kwargs, options, bound_method(module, method or "__call__")
    )


def from_nnx(
    module: Any,
    inputs: Sequence[Any],
    *,
    method: Method = None,
    apply_kwargs: Keywords = None,
    **options: Any,
) -> ModelHarness:
    """A copy of a Flax NNX module in eval mode. Its variables are its state, less random streams.

    Example:
        ModelHarness.from_nnx(net, [x], method="encode")
    """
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

    return _harness(
        apply, state, inputs, apply_kwargs, options, bound_method(module, method or "__call__")
    )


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


def from_equinox(
    module: Any,
    inputs: Sequence[Any],
    *,
    state: Any = None,
    vmap: bool = False,
    method: Method = None,
    apply_kwargs: Keywords = None,
    **options: Any,
) -> ModelHarness:
    """An Equinox module in inference mode. Its variables are `module`, or `(module, state)`.

    Example:
        ModelHarness.from_equinox(mlp, [batch], vmap=True)

    Args:
        state: The `eqx.nn.State` of a stateful module. It is passed after the inputs, and the
            module returns it beside its output, with nothing changed that the output reads.
        vmap: Whether to map the module, written for one item, over the inputs' first axis.
    """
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
    variables, called = (
        (module, state) if stateful else module,
        bound_method(module, method or "__call__"),
    )
    return _harness(apply, variables, inputs, apply_kwargs, options, called)


def from_keras(
    model: Any,
    inputs: Sequence[Any],
    *,
    method: Method = None,
    apply_kwargs: Keywords = None,
    **options: Any,
) -> ModelHarness:
    """A Keras 3 model on JAX, not training. Its variables are named as in `get_state_tree`.

    Example:
        ModelHarness.from_keras(keras.saving.load_model("net.keras"), [x], method="encode")
    """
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

    variables = unflatten_dict(listed, sep="/")
    return _harness(
        apply, variables, inputs, apply_kwargs, options, model.call if called is model else called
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


def _harness(
    apply: Callable[..., Any],
    variables: Any,
    inputs: Sequence[Any],
    apply_kwargs: Keywords,
    options: Mapping[str, Any],
    called: Callable[..., Any],
) -> ModelHarness:
    if unknown := {name: value for name, value in options.items() if name not in _OPTIONS}:
        raise TypeError(
            f"Unknown option {', '.join(unknown)}. The options are {', '.join(_OPTIONS)}. "
            f"To pass keywords to the model, write apply_kwargs={unknown!r}."
        )
    bound = functools.partial(apply, **apply_kwargs or {})
    setattr(bound, PARAMETERS, parameter_names(called))
    return ModelHarness(bound, variables, inputs, **options)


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
