"""Sending the calling program's own model and converters to the workers."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import machinery
from pathlib import Path
from typing import Any

import cloudpickle

from jaxcross.converters.backends import LostFeatureError
from jaxcross.converters.base import Converter
from jaxcross.converters.registry import converter, is_free
from jaxcross.harness.catalog.imports import users_modules
from jaxcross.harness.catalog.registry import replace_example
from jaxcross.harness.catalog.sources import Sources
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models import settings, store
from jaxcross.harness.models.example import Example, Harness


def ship(
    name: str,
    model: Harness | Callable[[], Harness],
    variants: Sequence[Sequence[Any]],
    converters: Mapping[str, type[Converter]],
    folder: Path,
) -> Sources:
    """Writes them to a folder, and returns the sources with which workers register them."""
    model_file, registration = folder / "model.pickle", folder / "register.pickle"
    example = Example(name, functools.partial(_build, model_file), variants)
    try:
        with _unimportable_modules_by_value():
            store.save(model, model_file)
            call = functools.partial(_register, example, converters, settings.current())
            registration.write_bytes(cloudpickle.dumps(call))
    except OSError:
        raise
    except LostFeatureError as error:
        raise UsageError(
            f"{error}\nOr define the class in a module that can be imported."
        ) from error
    except Exception as error:
        raise UsageError(
            f"The model or a converter cannot be sent to a worker process ({error}). Pass a "
            "function that builds the ModelHarness, with no open file or lock among its globals."
        ) from error
    return Sources(pickled=registration)


def _build(path: Path) -> Any:
    model = store.load(path)
    return model() if callable(model) else model


def _register(
    example: Example, converters: Mapping[str, type[Converter]], jax_settings: Mapping[str, Any]
) -> None:
    settings.apply(jax_settings)
    # Unpickling imports the caller's modules, which may have registered the same names.
    replace_example(example)
    for name, cls in converters.items():
        if is_free(name):
            converter(name)(cls)


@contextlib.contextmanager
def _unimportable_modules_by_value() -> Iterator[None]:
    """Covers modules that were loaded by path, as pytest loads test files."""
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in users_modules().items()
        if name == module.__name__ and name not in registered and not _importable(name)
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _importable(name: str) -> bool:
    path, spec = sys.path, None
    for part in name.split("."):
        spec = machinery.PathFinder.find_spec(part, path)
        if spec is None:
            return name.startswith("jaxcross.")
        path = [str(Path(entry) / part) for entry in path]
    return spec is not None and spec.origin == sys.modules[name].__file__
