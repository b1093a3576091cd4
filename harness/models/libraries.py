"""Makes a `ModelHarness` from a model of each JAX library, importing that library only then.

Every `apply` made here survives cloudpickle, which carries models between workers.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle

from jaxcross.converters.signature import parameter_names
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models.model import ModelHarness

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

    require_module(module, nn.Module, "flax.linen.Module")
    apply = functools.partial(module.apply, method=method)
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

    def apply(state: Any, *xs: Any, **kw: Any) -> Any:
        # With copies, a module that draws or counts as it runs starts afresh at every call.
        return bound_method(nnx.merge(graph, streams, state, copy=True), method)(*xs, **kw)

    return _harness(
        apply, state, inputs, apply_kwargs, options, bound_method(module, method or "__call__")
    )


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
            new state that the module returns beside its output is dropped.
        vmap: Whether to map the module, written for one item, over the inputs' first axis.
    """
    import equinox as eqx
    import jax

    require_module(module, eqx.Module, "equinox.Module")
    stateful = state is not None

    def apply(variables: Any, *xs: Any, **kw: Any) -> Any:
        def call(*items: Any) -> Any:
            if stateful:
                return bound_method(variables[0], method)(*items, variables[1], **kw)[0]
            return bound_method(variables, method)(*items, **kw)

        return jax.vmap(call)(*xs) if vmap else call(*xs)

    module = eqx.nn.inference_mode(module)
    variables, called = (
        (module, state) if stateful else module,
        bound_method(module, method or "__call__"),
    )
    return _harness(apply, variables, inputs, apply_kwargs, options, called)


def from_keras(
    model: Any, inputs: Sequence[Any], *, apply_kwargs: Keywords = None, **options: Any
) -> ModelHarness:
    """A Keras 3 model on JAX, not training. Its variables are named as in `get_state_tree`.

    Example:
        ModelHarness.from_keras(keras.saving.load_model("net.keras"), [x])
    """
    from flax.traverse_util import unflatten_dict

    require_module(model, _keras().Layer, "keras.Model")
    if not model.built:
        raise UsageError("The Keras model has no weights yet. Call it once, or its build method.")
    arrays: dict[tuple[str, ...], Any] = {}
    for group in ("trainable_variables", "non_trainable_variables"):
        for variable in getattr(model, group):
            path = (group, *variable.path.split("/"))
            if path in arrays:  # Layers of nested models may share a name.
                path = (*path[:-1], f"{path[-1]}_{len(arrays)}")
            arrays[path] = variable.value
    variables = unflatten_dict(arrays)
    return _harness(
        _KerasApply(model, list(arrays)), variables, inputs, apply_kwargs, options, model.call
    )


class _KerasApply:
    """Calls a Keras model without its own state. `paths` orders the variables as Keras does."""

    def __init__(self, model: Any, paths: Sequence[tuple[str, ...]]) -> None:
        self.model = model
        self.paths = paths

    def __call__(self, variables: Any, *inputs: Any, **keywords: Any) -> Any:
        arrays = [functools.reduce(lambda tree, k: tree[k], path, variables) for path in self.paths]
        split = len(self.model.trainable_variables)
        keywords = {"training": False, **keywords}
        return self.model.stateless_call(arrays[:split], arrays[split:], *inputs, **keywords)[0]

    def __getstate__(self) -> tuple[bytes, dict[str, Any], Any]:
        # Keras 3.16 pickles a model as its config, which only names the user's classes and
        # functions. They travel beside it, so that they need not be registered.
        layers = self.model._flatten_layers()
        parts: list[Any] = [
            part for x in layers for part in (type(x), getattr(x, "activation", None))
        ]
        custom = {
            part.__name__: part
            for part in parts
            if hasattr(part, "__name__") and not part.__module__.startswith("keras.")
        }
        return cloudpickle.dumps(self.model), custom, self.paths

    def __setstate__(self, state: tuple[bytes, dict[str, Any], Any]) -> None:
        pickled, custom, self.paths = state
        with _keras().saving.custom_object_scope(custom):
            self.model = cloudpickle.loads(pickled)

    def __reduce__(self) -> tuple[Any, ...]:
        return _empty_keras_apply, (), self.__getstate__()


def _empty_keras_apply() -> _KerasApply:
    """Chooses the back end first, since unpickling the user's classes imports Keras."""
    _keras()
    return _KerasApply(None, ())


def _keras() -> Any:
    os.environ.setdefault("KERAS_BACKEND", "jax")
    import keras

    if (backend := keras.config.backend()) != "jax":
        raise UsageError(
            f"Keras runs on {backend} here, and jaxcross needs it on JAX. Set KERAS_BACKEND=jax "
            "in the environment before Keras or TensorFlow is imported."
        )
    return keras


def bound_method(module: Any, method: Method) -> Any:
    """The module itself, or one of its methods."""
    if method is None:
        return module
    if isinstance(method, str):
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
