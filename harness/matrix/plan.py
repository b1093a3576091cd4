"""From a configuration and the catalog to the exact rows and columns of a run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jaxcross.converters.options import Option
from jaxcross.harness.catalog import selection
from jaxcross.harness.catalog.entries import Catalog, ConverterEntry
from jaxcross.harness.errors import UsageError
from jaxcross.harness.matrix.config import Config, Setting
from jaxcross.harness.tasks import deferred
from jaxcross.harness.tasks.specs import ColumnSpec, ModelSpec, RowSpec
from jaxcross.harness.workers.protocol import Task
from jaxcross.harness.workers.queue import SHARED_LANE
from jaxcross.reports import words
from jaxcross.reports.former_names import current_name


@dataclass(frozen=True)
class PlannedColumn:
    """A selected converter."""

    entry: ConverterEntry
    spec: ColumnSpec

    @property
    def name(self) -> str:
        """The converter's name."""
        return self.entry.name

    @property
    def lossy(self) -> bool:
        """Whether the column is judged by its noise, always or because of a chosen option."""
        offered = self.entry.options
        chosen = (value in offered[key].lossy for key, value in self.spec.options if key in offered)
        return self.entry.lossy or any(chosen)

    @property
    def lane(self) -> str:
        """The group of workers that runs the column. Code that may patch JAX gets its own."""
        return self.name if self.entry.is_plugin or self.entry.patches_jax else SHARED_LANE

    @property
    def warmups(self) -> tuple[Task[None], ...]:
        """What a worker does before this column's first cell."""
        return deferred.start_worker(self.spec.sources), deferred.start_converter(self.spec)


@dataclass(frozen=True)
class Plan:
    """The cells of a run: each row with each column.

    Attributes:
        all_rows: The names of the rows before sharding.
        left_out: Why each default column that does not run is missing.
    """

    rows: Sequence[RowSpec]
    columns: Sequence[PlannedColumn]
    all_rows: Sequence[str]
    left_out: Mapping[str, str]

    def require_one_row(self, command: str) -> None:
        """Raises a UsageError unless exactly one row is selected."""
        if len(rows := [row.name for row in self.rows]) != 1:
            raise UsageError(
                f"{command} takes one row, and {len(rows)} are selected: {words.some(rows)}. "
                "Choose one with --examples."
            )


def make_plan(config: Config, catalog: Catalog, scratch: Path) -> Plan:
    """Selects rows and columns, or raises a UsageError."""
    rows = _rows(config, catalog, scratch)
    all_rows = [row.name for row in rows]
    if config.shard:
        dealt = set(selection.shard_of(all_rows, *config.shard))
        rows = [row for row in rows if row.name in dealt]

    names, left_out = _column_names(config, catalog)
    columns = _columns(config, catalog, names)
    lossy, tunes = any(column.lossy for column in columns), config.search is not None
    calibrates = lossy or any(column.entry.is_plugin for column in columns)
    needs: dict[str, Any] = {
        "lossy": lossy and config.compare,
        "lossy_only": config.compare and all(column.lossy for column in columns),
        "shuffles": lossy,
        "tunes": tunes,
        "calibrates": calibrates,
        "clients_only": all((c := each.entry.column) and c.runtime.is_client for each in columns),
    }
    rows = [replace(row, **needs) for row in rows]
    return Plan(rows, columns, all_rows, left_out)


def _column_names(config: Config, catalog: Catalog) -> tuple[Sequence[str], dict[str, str]]:
    """The selected columns, and why each default column that does not run is missing."""
    left_out = dict(catalog.broken_plugins)
    if config.converters is not None:
        names = selection.select_columns(catalog, config.converters)
    else:
        defaults = [entry for entry in catalog.converters.values() if entry.default]
        names = [entry.name for entry in defaults if not entry.missing]
        left_out |= {entry.name: entry.missing for entry in defaults if entry.missing}
    return names, left_out


def _columns(config: Config, catalog: Catalog, names: Sequence[str]) -> list[PlannedColumn]:
    options = _options(catalog, config.converter_options)
    catalog = catalog.having(names)
    entries = [catalog.in_full(name, options.get(name)) for name in names]
    sharing = Counter(entry.shared_file for entry in entries if entry.shared_file)
    columns = []
    for entry in entries:
        sharers = sharing[entry.shared_file or ""]
        spec = ColumnSpec(
            config.sources,
            entry.name,
            tuple(options.get(entry.name, {}).items()),
            config.threads,
            sharers,
            config.search,
            config.compare,
        )
        columns.append(PlannedColumn(entry, spec))
    return columns


def _rows(config: Config, catalog: Catalog, scratch: Path) -> list[RowSpec]:
    names = selection.select_rows(catalog, config.examples, config.example_prefix)
    owners = {row: example.name for example in catalog.examples for row in example.rows}
    examples = list(dict.fromkeys(owners[name] for name in names))
    for flag, value in (("checkpoint", config.checkpoint), ("inputs", config.inputs)):
        if value is not None and len(examples) > 1:
            raise UsageError(
                f"--{flag} belongs to one example, and {len(examples)} are selected "
                f"({', '.join(examples[:3])}{', ...' if len(examples) > 3 else ''}). "
                "Choose one with --examples."
            )
    models: dict[tuple[str, str | None], ModelSpec] = {}
    rows: list[RowSpec] = []
    steps = _steps(config)
    for name in names:
        for step, location in steps:
            folder = scratch / "models" / str(len(models))
            spec = ModelSpec(
                config.sources, owners[name], folder, location, step, config.checkpoint_key
            )
            model = models.setdefault((spec.example, location), spec)
            shown = (
                f"{name}@{step}" if config.checkpoint_step == "all" and step is not None else name
            )
            folder = scratch / "rows" / str(len(rows))
            rows.append(
                RowSpec(shown, name, model, folder, config.seed, config.trials, config.inputs)
            )
    return rows


def _steps(config: Config) -> list[tuple[int | float | None, str | None]]:
    if config.checkpoint is None:
        if config.checkpoint_step != "latest" or config.checkpoint_key is not None:
            raise UsageError("--checkpoint_step and --checkpoint_key need --checkpoint=PATH.")
        return [(None, None)]
    from jaxcross.harness.checkpoints.find import select_steps

    return [(s.number, s.location) for s in select_steps(config.checkpoint, config.checkpoint_step)]


def _options(catalog: Catalog, settings: Sequence[Setting]) -> dict[str, dict[str, Any]]:
    options: dict[str, dict[str, Any]] = {}
    for setting in settings:
        name = current_name(setting.column)
        catalog = catalog.having([name])
        if name not in catalog.converters:
            raise selection.unknown("converter", name, list(catalog.converters))
        value = option_value(setting, catalog.converters[name].options)
        options.setdefault(name, {})[setting.key] = value
    return options


def option_value(setting: Setting, offered: Mapping[str, Option[Any]]) -> Any:
    """A setting's value in its option's type. Raises a UsageError if the column refuses it."""
    name, key = setting.column, setting.key
    if key not in offered:
        raise UsageError(f"{name} has no option {key!r}. It has: {', '.join(offered) or 'none'}.")
    try:
        return offered[key].accept(setting.value)
    except ValueError as error:
        raise UsageError(f"The option {name}.{key}={setting.value}: {error}.") from error
