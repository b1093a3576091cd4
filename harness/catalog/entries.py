"""The registries as plain data, which the main process can hold without the user's code."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from jaxcross.converters.base import Converter
from jaxcross.converters.options import Option
from jaxcross.converters.registry import (
    BUILT_IN,
    DEFAULT,
    converter_class,
    converter_names,
    is_built_in,
    is_composed,
)
from jaxcross.harness.catalog.code import harness_code
from jaxcross.harness.catalog.registry import examples
from jaxcross.harness.catalog.sources import Sources
from jaxcross.reports.results import SourceInfo


@dataclass(frozen=True)
class ExampleEntry:
    """An example, with the names of its rows. `default` says if it runs without a filter."""

    name: str
    rows: tuple[str, ...]
    default: bool


@dataclass(frozen=True)
class ConverterEntry:
    """A converter. See `Converter` for what the fields mean.

    Attributes:
        plugin_files: A plugin's source files, its base classes' included. Empty for a built-in.
    """

    name: str
    description: str
    default: bool
    missing: str | None
    options: Mapping[str, Option[Any]]
    lossy: bool
    patches_jax: bool
    plugin_files: tuple[str, ...] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    announcement: str | None = None
    is_plugin: bool = False
    shared_file: str | None = None


@dataclass(frozen=True)
class Catalog:
    """Everything that can be selected.

    Attributes:
        broken_plugins: Why each plugin that failed to load did.
        sources: The built-in rows and each harness file, whose path is absolute here. `whole`
            says whether a run with no filter takes its rows.
    """

    examples: Sequence[ExampleEntry]
    converters: Mapping[str, ConverterEntry]
    broken_plugins: Mapping[str, str]
    sources: Sequence[SourceInfo] = ()

    @property
    def rows(self) -> list[str]:
        """The name of every row."""
        return [row for example in self.examples for row in example.rows]

    def having(self, names: Iterable[str]) -> Catalog:
        """With those of these names that are columns which no list has, such as `onnx@1.17.3`."""
        made = {
            n: described(n, False) for n in names if is_composed(n) and n not in self.converters
        }
        return replace(self, converters={**self.converters, **made})

    def in_full(self, name: str) -> ConverterEntry:
        """A column with its versions. For a browser, they are asked for only here."""
        entry = self.converters[name]
        return entry if entry.is_plugin or "@" not in name else described(name, True)


def built_in_catalog(versions: bool) -> Catalog:
    """The catalog when there is nothing to load. Asking for `versions` takes longer."""
    built_in = [e for e in examples().values() if isinstance(e.builder, str)]
    return Catalog(
        [ExampleEntry(e.name, tuple(row.name for row in e.rows()), e.default) for e in built_in],
        _listed(BUILT_IN, versions),
        {},
        [SourceInfo(rows=_rows_of(e.name for e in built_in if e.default), whole=True)],
    )


def load_catalog(sources: Sources, versions: bool) -> Catalog:
    """Loads the plugins and the user's code, and describes the result. For a worker."""
    from jaxcross.harness.catalog.loading import load

    loaded = load(sources)
    built_in = (name for name, e in examples().items() if e.default and name not in loaded.files)
    files = [
        SourceInfo(
            str(file.path),
            file.function or "",
            _rows_of(own),
            tuple(converters),
            whole=True,
            code=harness_code(file.path, sources) if versions else {},
        )
        for file, (own, converters) in loaded.given.items()
    ]
    return Catalog(
        [
            ExampleEntry(
                name,
                tuple(row.name for row in example.rows()),
                name in loaded.own if loaded.own else example.default,
            )
            for name, example in examples().items()
        ],
        _listed(converter_names(), versions),
        loaded.broken,
        [SourceInfo(rows=_rows_of(built_in), whole=not loaded.own), *files],
    )


def _rows_of(names: Iterable[str]) -> tuple[str, ...]:
    known = examples()
    return tuple(row.name for name in names for row in known[name].rows())


def _listed(names: Iterable[str], versions: bool) -> dict[str, ConverterEntry]:
    return {n: described(n, versions and not ("@" in n and is_built_in(n))) for n in names}


def described(name: str, versions: bool) -> ConverterEntry:
    """A column that this process knows."""
    cls = converter_class(name)

    def ask(method: str) -> Any:
        # A plugin written to `convert` and `load` alone may use these names for data of its own.
        owner = cls if inspect.ismethod(getattr(cls, method)) else Converter
        return getattr(owner, method).__func__(cls)

    missing = ask("missing")
    return ConverterEntry(
        name=name,
        description=inspect.cleandoc(cls.__doc__ or ""),
        default=name in DEFAULT if is_built_in(name) else bool(cls.default),
        missing=missing,
        options=ask("options"),
        lossy=cls.min_snr_db is not None,
        patches_jax=bool(cls.patches_jax),
        plugin_files=() if is_built_in(name) else _source_files(cls),
        is_plugin=not is_built_in(name),
        shared_file=cls.shared_file if is_built_in(name) else None,
        versions=ask("versions") if versions else {},
        announcement=ask("announcement") if versions and not missing else None,
    )


def _source_files(cls: type) -> tuple[str, ...]:
    """The files of a class and its bases: of their whole packages, where they are in one."""
    files: set[Path] = set()
    for top in {base.__module__.partition(".")[0] for base in cls.__mro__}:
        if top != "jaxcross" and top not in sys.stdlib_module_names and top in sys.modules:
            folders = getattr(sys.modules[top], "__path__", ())
            files.update(file for folder in folders for file in Path(folder).rglob("*.py"))
            if own := getattr(sys.modules[top], "__file__", None):
                files.add(Path(own))
    return tuple(sorted(map(str, files)))
