"""The registries as plain data, which the main process can hold without the user's code."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from jaxcross.converters.base import Converter
from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.converters.columns.column import Column
from jaxcross.converters.columns.names import parse_column
from jaxcross.converters.options import Option
from jaxcross.converters.registry import (
    DEFAULT_COLUMNS,
    built_in_names,
    converter_class,
    converter_names,
    is_built_in,
)
from jaxcross.harness.catalog.code import harness_code
from jaxcross.harness.catalog.registry import examples
from jaxcross.harness.catalog.sources import Sources
from jaxcross.harness.models.example import Example
from jaxcross.reports.results import SourceInfo


@dataclass(frozen=True)
class ExampleEntry:
    """An example, with the names of its rows, and of those that run without a filter."""

    name: str
    rows: tuple[str, ...]
    default_rows: tuple[str, ...]


@dataclass(frozen=True)
class ConverterEntry:
    """What the main process knows of a converter. `Converter` explains most fields.

    Attributes:
        plugin_files: A plugin's source files, its base classes' included. Empty for a built-in.
        cacheable: Whether the column's results can be kept from run to run.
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
    cacheable: bool = True

    @property
    def column(self) -> Column | None:
        """The format, precision and runtime, if this is one of jaxcross's own columns."""
        return None if self.is_plugin else parse_column(self.name)


@dataclass(frozen=True)
class Catalog:
    """Everything that can be selected.

    Attributes:
        broken_plugins: The error of each plugin that failed to load.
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
        """Adds the columns among these names that are not listed, such as `onnx@1.17.3`."""
        unlisted = (name for name in names if name not in self.converters and parse_column(name))
        added = {name: describe_converter(name, versions=False) for name in unlisted}
        return replace(self, converters={**self.converters, **added})

    def in_full(self, name: str, options: Mapping[str, Any] | None = None) -> ConverterEntry:
        """Returns a selected converter's entry, with what depends on its options' values.

        A column's versions are looked up only here, since that can mean launching Node or Chromium.
        """
        entry = self.converters[name]
        if entry.column is None:
            return entry
        converter = ColumnConverter(entry.column, options)
        missing = converter.missing()
        return replace(
            entry,
            missing=missing,
            versions=converter.versions(),
            announcement=None if missing else converter.announcement(),
            cacheable=converter.host.cacheable,
        )


def built_in_catalog(versions: bool) -> Catalog:
    """Returns the catalog of a run with no plugin or harness file. `versions` takes longer."""
    built_in = [e for e in examples().values() if isinstance(e.builder, str)]
    return Catalog(
        [_describe_example(example, example.default) for example in built_in],
        {name: describe_converter(name, versions) for name in built_in_names()},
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
            _describe_example(example, name in loaded.own if loaded.own else example.default)
            for name, example in examples().items()
        ],
        {name: describe_converter(name, versions) for name in converter_names()},
        loaded.broken,
        [SourceInfo(rows=_rows_of(built_in), whole=not loaded.own), *files],
    )


def _rows_of(names: Iterable[str]) -> tuple[str, ...]:
    known = examples()
    return tuple(row.name for name in names for row in known[name].default_rows())


def _describe_example(example: Example, is_default: bool) -> ExampleEntry:
    rows = tuple(row.name for row in example.rows())
    return ExampleEntry(example.name, rows, _rows_of([example.name] if is_default else []))


def describe_converter(name: str, versions: bool) -> ConverterEntry:
    """Describes a converter that this process knows. A column's versions wait for `in_full`."""
    if cls := converter_class(name):
        return _describe_class(name, cls, versions)
    column = parse_column(name)
    assert column, name
    converter = ColumnConverter(column)
    return ConverterEntry(
        name=name,
        description=column.description,
        default=name in DEFAULT_COLUMNS,
        missing=converter.missing(),
        options=column.options,
        lossy=converter.min_snr_db is not None,
        patches_jax=False,
        shared_file=converter.shared_file,
    )


def _describe_class(name: str, cls: type[Converter], versions: bool) -> ConverterEntry:
    def ask(method: Any, inherited: Any) -> Any:
        # A plugin written to `convert` and `load` alone may use these names for data of its own.
        return method() if inspect.ismethod(method) else inherited.__func__(cls)

    missing, is_plugin = ask(cls.missing, Converter.missing), not is_built_in(name)
    announces = versions and not missing
    return ConverterEntry(
        name=name,
        description=inspect.cleandoc(cls.__doc__ or ""),
        default=bool(cls.default),
        missing=missing,
        options=ask(cls.options, Converter.options),
        lossy=cls.min_snr_db is not None,
        patches_jax=bool(cls.patches_jax),
        plugin_files=_source_files(cls) if is_plugin else (),
        is_plugin=is_plugin,
        shared_file=None if is_plugin else cls.shared_file,
        versions=ask(cls.versions, Converter.versions) if versions else {},
        announcement=ask(cls.announcement, Converter.announcement) if announces else None,
    )


def _source_files(cls: type) -> tuple[str, ...]:
    """Returns the source files of a class and its bases, with the whole of their packages."""
    files: set[Path] = set()
    for top in {base.__module__.partition(".")[0] for base in cls.__mro__}:
        if top != "jaxcross" and top not in sys.stdlib_module_names and top in sys.modules:
            folders = getattr(sys.modules[top], "__path__", ())
            files.update(file for folder in folders for file in Path(folder).rglob("*.py"))
            if own := getattr(sys.modules[top], "__file__", None):
                files.add(Path(own))
    return tuple(sorted(map(str, files)))
