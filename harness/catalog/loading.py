"""Loading plugins and harness files into the registries. This runs in workers only."""

from __future__ import annotations

import difflib
import functools
import inspect
import pickle
import random
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from types import ModuleType

from jaxcross.converters.base import Converter
from jaxcross.converters.registry import converter, converter_class, converter_names
from jaxcross.harness.catalog import imports
from jaxcross.harness.catalog.registry import add_example, examples
from jaxcross.harness.catalog.sources import ENTRY_POINT_GROUP, HarnessFile, Sources
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models.example import Example, Harness
from jaxcross.harness.tracebacks import describe, readable, summarize, users_line
from jaxcross.reports.former_names import FORMER_NAMES


@dataclass
class Loaded:
    """What loading added to the registries.

    Attributes:
        own: The user's examples that run when no filter is given.
        files: By name, the harness file that registered each example or converter.
        given: For each harness file, its examples in `own`, and its converters.
        directory: The working directory after loading, in which the files' functions are called.
        broken: The error of each installed plugin that failed to load.
    """

    own: list[str] = field(default_factory=list)
    files: dict[str, Path] = field(default_factory=dict)
    given: dict[HarnessFile, tuple[list[str], list[str]]] = field(default_factory=dict)
    directory: Path = Path()
    broken: dict[str, str] = field(default_factory=dict)


@functools.cache
def load(sources: Sources) -> Loaded:
    """Loads the installed plugins and the harness files, once in each process."""
    seed_globals()
    loaded = Loaded()
    for entry_point in metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            _load_plugin(entry_point)
        except Exception as error:
            loaded.broken[entry_point.name] = (
                f"The plugin {entry_point.value} failed to load. Mend or uninstall it. "
                + summarize(error)
            )
    defined: dict[Path, list[str]] = {}
    for file in sources.files:
        before = {*examples(), *converter_names()}
        module = _import(file.path)
        defined.setdefault(file.path, [name for name in examples() if name not in before])
        own = [_function_example(module, file)] if file.function else defined[file.path]
        loaded.own += own
        loaded.given[file] = own, [name for name in converter_names() if name not in before]
        loaded.files.update(dict.fromkeys({*examples(), *converter_names()} - before, file.path))
    if sources.files and not loaded.files:
        path = readable(str(sources.files[0].path))
        raise UsageError(
            f"{path} registers no example and no converter. Decorate a function with "
            f'@jaxcross.example("name"), or name one: --harness_file={path}:FUNCTION.'
        )
    if sources.pickled:
        pickle.loads(sources.pickled.read_bytes())()
    _refuse_former_names()
    loaded.directory = Path.cwd()
    return loaded


def enter_home(sources: Sources, name: str) -> None:
    """Lets an example or a converter import its own harness file's neighbours."""
    if len(sources.files) > 1 and (file := load(sources).files.get(name)):
        imports.enter(file.parent)


def seed_globals() -> None:
    """Makes a model that draws from NumPy's or Python's global generator the same each time."""
    import numpy as np

    random.seed(0)
    np.random.seed(0)


def _refuse_former_names() -> None:
    """Refuses a plugin with a column's former name: stored results would confuse the two."""
    for name in converter_names():
        if name in FORMER_NAMES:
            raise UsageError(
                f"The converter name {name!r} is the former name of {FORMER_NAMES[name]}. "
                "Choose another."
            )


def _load_plugin(entry_point: metadata.EntryPoint) -> None:
    """Imports an entry point's module, or registers its class under the entry point's name."""
    plugin = entry_point.load()
    is_converter = inspect.isclass(plugin) and issubclass(plugin, Converter)
    if is_converter and plugin not in map(converter_class, converter_names()):
        converter(entry_point.name)(plugin)


def _import(path: Path) -> ModuleType:
    try:
        return imports.import_file(path)
    except (Exception, SystemExit) as error:
        name, where = readable(str(path)), users_line(error)
        context = "" if where is None or where.startswith(name) else f" (while loading {name})"
        raise UsageError(f"{where or name}: {describe(error)}{context}") from error


def _function_example(module: ModuleType, file: HarnessFile) -> str:
    function = getattr(module, str(file.function), None)
    if not callable(function):
        names = [
            name
            for name, value in vars(module).items()
            if inspect.isfunction(value) and value.__module__ == module.__name__
        ]
        near = difflib.get_close_matches(str(file.function), names, n=1)
        hint = f"Did you mean {near[0]}?" if near else f"It has: {', '.join(names) or 'none'}."
        if isinstance(function, Harness):
            hint = "That is a ModelHarness. Name a function that returns one."
        raise UsageError(f"{readable(str(file.path))} has no function {file.function}. {hint}")
    for known in examples().values():
        if known.builder is function:
            return known.name
    name = f"{file.path.stem}/{file.function}"
    try:
        add_example(Example(name, function))
    except ValueError as error:
        raise UsageError(f"{readable(str(file.path))}: {error}") from error
    return name
