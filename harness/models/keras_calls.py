"""Calling a Keras 3 model as a pure function of its variables."""

from __future__ import annotations

import functools
import inspect
import itertools
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle

from jaxcross.harness.errors import UnusableModelError, UsageError
from jaxcross.harness.models.updates import UpdateGuard, Variables

REMEDY = 'jaxcross.StatefulHarness.from_keras(model, {"call": inputs})'
UNLISTED = "other_variables"
_UNBUILT = "The Keras model has no weights yet. Call it once, or its build method."


class PureKeras:
    """A model whose calls take the values of its variables, and return their updates.

    Attributes:
        names: A path for each variable, as in `get_state_tree`, in the order that Keras has them.
            Those that Keras does not list, such as a stateful RNN's, start with `UNLISTED`.
    """

    def __init__(self, model: Any, needs_build: bool) -> None:
        if not (model.built or (model.variables and not needs_build)):
            raise UsageError(_UNBUILT)
        self.model = model
        self.names: list[str] = []
        for group, variables in self._groups().items():
            for variable in variables:
                name = f"{group}/{variable.path}"
                # Layers of nested models may share a name.
                self.names.append(f"{name}_{len(self.names)}" if name in self.names else name)

    def values(self) -> dict[str, Any]:
        """What the variables hold now."""
        return {name: variable.value for name, variable in self._variables().items()}

    def call(
        self, method: Callable[..., Any], values: Variables, *inputs: Any, **keywords: Any
    ) -> tuple[Any, Variables]:
        """Runs the model or one of its methods, not training. Returns outputs and new values."""
        if method is self.model or "training" in inspect.signature(method).parameters:
            keywords = {"training": False, **keywords}
        variables = self._variables()
        given = [(variables[name], value) for name, value in values.items()]
        outputs, updates = _in_scope(functools.partial(method, *inputs, **keywords), given)
        if sum(map(len, self._groups().values())) != len(variables):
            raise UnusableModelError(f"A layer was built during this call. {_UNBUILT}")
        names = {id(variable): name for name, variable in variables.items()}
        if foreign := [variable.path for variable, _ in updates if id(variable) not in names]:
            raise UnusableModelError(
                f"Each call updates {foreign[0]}, which is no part of the model. Make it an "
                f"attribute of a layer, and use {REMEDY}."
            )
        return outputs, {**values, **{names[id(variable)]: new for variable, new in updates}}

    def _groups(self) -> dict[str, list[Any]]:
        keras, model = keras_on_jax(), self.model
        attributes = [value for x in model._flatten_layers() for value in vars(x).values()]
        held = [*keras.tree.flatten(attributes), *model.metrics_variables]
        listed = set(map(id, model.variables))
        unlisted = {id(x): x for x in held if isinstance(x, keras.Variable) and id(x) not in listed}
        return {
            "trainable_variables": model.trainable_variables,
            "non_trainable_variables": model.non_trainable_variables,
            UNLISTED: list(unlisted.values()),
        }

    def _variables(self) -> dict[str, Any]:
        variables = itertools.chain.from_iterable(self._groups().values())
        return dict(zip(self.names, variables, strict=True))

    def __getstate__(self) -> tuple[bytes, dict[str, Any], list[str]]:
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
        return cloudpickle.dumps(self.model), custom, self.names

    def __setstate__(self, state: tuple[bytes, dict[str, Any], list[str]]) -> None:
        pickled, custom, self.names = state
        with keras_on_jax().saving.custom_object_scope(custom):
            self.model = cloudpickle.loads(pickled)

    def __reduce__(self) -> tuple[Any, ...]:
        return _empty, (), self.__getstate__()


def _empty() -> PureKeras:
    """Chooses the back end first, since unpickling the user's classes imports Keras."""
    keras_on_jax()
    return PureKeras.__new__(PureKeras)


def guarded(call: Callable[[], Any]) -> Any:
    """Runs any model's code, which may use Keras layers whose variables the harness does not hold.

    An update would leave a tracer in such a variable. It is held back, or the model is refused.
    """
    if not hasattr(sys.modules.get("keras"), "StatelessScope"):
        return call()
    outputs, updates = _in_scope(call, [])
    variables = {variable.path: variable for variable, _ in updates}

    def again(values: Variables) -> tuple[Any, Variables]:
        outputs, updates = _in_scope(call, [(variables[name], x) for name, x in values.items()])
        return outputs, {variable.path: value for variable, value in updates}

    before = {name: variable.value for name, variable in variables.items()}
    UpdateGuard(REMEDY).check(again, before, {variable.path: x for variable, x in updates})
    return outputs


def _in_scope(
    call: Callable[[], Any], values: Iterable[tuple[Any, Any]]
) -> tuple[Any, list[tuple[Any, Any]]]:
    """The result of a call, and each variable that it assigned to, with the value."""
    updates: list[tuple[Any, Any]] = []
    scope = sys.modules["keras"].StatelessScope(values)
    add_update = scope.add_update

    def record(update: tuple[Any, Any]) -> None:
        updates.append(update)
        add_update(update)

    scope.add_update = record
    with scope:
        return call(), updates


def keras_on_jax() -> Any:
    """Imports Keras, or raises a UsageError if it runs on another back end."""
    os.environ.setdefault("KERAS_BACKEND", "jax")
    import keras

    if (backend := keras.config.backend()) != "jax":
        raise UsageError(
            f"Keras runs on {backend} here, and jaxcross needs it on JAX. Set KERAS_BACKEND=jax "
            "in the environment before Keras or TensorFlow is imported."
        )
    return keras
