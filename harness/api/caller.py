"""The calling program's side of a run: it answers the workers' questions about its model.

Each function here is run in the caller's process and thread, for a worker that has `ask`ed.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import machinery
from pathlib import Path
from typing import Any

import cloudpickle
import jax

from jaxcross.converters import jax_compat
from jaxcross.converters.base import Arrays
from jaxcross.harness.catalog.imports import users_modules
from jaxcross.harness.models import behaviour, keras_calls, settings, store
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.example import Example, Harness
from jaxcross.harness.models.language_model import LanguageModel
from jaxcross.harness.models.model import ModelHarness

_offered: dict[Path, Caller] = {}
_by_value_lock = threading.RLock()  # All threads share the registry of cloudpickle.


@dataclass
class Caller:
    """The model that a caller has given, while its run lasts.

    Attributes:
        given: A harness, or a function that builds one.
        example: The model's name and variants.
        folder: For the files that carry answers. Workers know the model by this path.
    """

    given: Harness | Callable[[], Harness]
    example: Example
    folder: Path
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    @contextlib.contextmanager
    def offered(self) -> Iterator[None]:
        """Within the block, workers may ask about the model."""
        _offered[self.folder] = self
        try:
            yield
        finally:
            del _offered[self.folder]

    @functools.cached_property
    def _built(self) -> tuple[Harness, dict[str, Any]]:
        """The harness, and JAX's settings as the function that built it left them."""
        before, given = settings.current(), self.given
        try:
            harness = Example(self.example.name, given).build() if callable(given) else given
            return harness, settings.current()
        finally:
            settings.apply(before)

    @property
    def harness(self) -> Harness:
        """The model, which is built on first use."""
        return self._built[0]

    def settings(self) -> dict[str, Any]:
        """JAX's settings, under which the model is meant to run."""
        return self._built[1]

    def pickled(self, value: object, by_value: bool, with_jaxprs: bool = False) -> Path:
        """Writes a value for `store.load`. See `modules_by_value` for the flag."""
        path = self.folder / f"answer{next(self._numbers)}.pickle"
        with modules_by_value(by_value):
            store.save(value, path, with_jaxprs)
        return path

    def copy(self, by_value: bool) -> Path:
        """Pickles the harness, or the function that builds it."""
        return self.pickled(self.given, by_value)

    def behaviour(self) -> behaviour.Behaviour:
        """The digests that a true copy of the model must have."""
        with self._flat() as model:
            return behaviour.behaviour_of(model, self.example.rows())

    def outputs(self) -> list[Arrays]:
        """The model's outputs on the example's inputs."""
        with self._flat() as model:
            return behaviour.example_outputs(model)

    def trace(self, entry: str | None, request: Path, by_value: bool) -> Path:
        """Traces `apply`, or an entry point, and pickles the jaxpr with the shape of its result.

        Args:
            request: Holds the type of each leaf of the arguments, or None where it is no array.
        """
        harness, types = self.harness, store.load(request)
        if isinstance(harness, ModelHarness):
            function, arguments = harness.apply, [harness.variables, *harness.inputs]
        elif isinstance(harness, LanguageModel):
            function, arguments = harness.apply, [harness.variables, "tokens"]
        else:
            point = harness.entries[str(entry)]
            assert callable(point.fn)
            function, arguments = point.fn, [harness.variables, harness.state, *point.inputs]
        leaves, structure = jax.tree.flatten(arguments)

        def flat(*arrays: Any) -> Any:
            given = iter(arrays)
            filled = [x if t is None else next(given) for x, t in zip(leaves, types, strict=True)]
            return keras_calls.guarded(
                functools.partial(function, *jax.tree.unflatten(structure, filled))
            )

        with self._settings():
            traced, result = jax.make_jaxpr(flat, return_shape=True)(*filter(None, types))
            plain = jax_compat.without_references(jax_compat.low_level(traced))
        return self.pickled((plain, jax.tree.map(lambda _: 0, result)), by_value, with_jaxprs=True)

    @contextlib.contextmanager
    def _settings(self) -> Iterator[None]:
        before = settings.current()
        settings.apply(self.settings())
        try:
            yield
        finally:
            settings.apply(before)

    @contextlib.contextmanager
    def _flat(self) -> Iterator[Model]:
        with self._settings():
            yield Model.of(self.harness)


def answer(folder: Path, method: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function with the `Caller` that is offered under this folder."""
    return method(_offered[folder], *arguments)


@contextlib.contextmanager
def modules_by_value(every: bool) -> Iterator[None]:
    """Has cloudpickle take the user's functions and classes as they are now, with their globals.

    Otherwise it names them, and a worker imports them afresh.

    Args:
        every: If false, only of modules that were loaded by path, as pytest loads test files.
    """
    with _by_value_lock, contextlib.ExitStack() as stack:
        registered = cloudpickle.list_registry_pickle_by_value()
        for name, module in users_modules().items():
            is_new = name == module.__name__ and name not in registered
            if is_new and (every or not _importable(name)):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _importable(name: str) -> bool:
    path: Sequence[str] = sys.path
    spec = None
    for part in name.split("."):
        spec = machinery.PathFinder.find_spec(part, path)
        if spec is None:
            return name.startswith("jaxcross.")
        path = [str(Path(entry) / part) for entry in path]
    return spec is not None and spec.origin == sys.modules[name].__file__
