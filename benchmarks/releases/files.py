"""Converts a row in each format and precision: the usual file, and those for older releases."""

from __future__ import annotations

import functools
import itertools
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.releases.writing import Writer
from jaxcross.converters.backends import NoSuchReleaseError
from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.converters.columns.column import Column
from jaxcross.converters.columns.names import compose_column
from jaxcross.converters.litert_versions import Release
from jaxcross.converters.lowering.errors import UnsupportedError
from jaxcross.converters.stateful import PLAIN, StatefulProgram
from jaxcross.harness.catalog.registry import replace_example
from jaxcross.harness.catalog.sources import Sources
from jaxcross.harness.models import store
from jaxcross.harness.models.example import Example, Row
from jaxcross.harness.models.replay import replaying
from jaxcross.harness.tasks import model, start
from jaxcross.harness.tasks.model_store import load_model
from jaxcross.harness.tasks.row_store import LoadedRow, load_row
from jaxcross.harness.tasks.specs import ModelSpec, RowSpec
from jaxcross.harness.verdicts.runs import Suite

# The last patch of each minor release, and the first release of LiteRT with int4.
RELEASES = {
    "onnx": """
        1.11.1 1.12.1 1.13.1 1.14.1 1.15.1 1.16.3 1.17.3 1.18.1 1.19.2 1.20.1 1.21.1 1.22.1 1.23.2
        1.24.4 1.25.1 1.26.0 1.27.0 1.28.0 1.29.0 1.30.0 1.31.1 1.32.0
    """.split(),  # noqa: SIM905 (a list would take a line for each)
    "litert": """
        2.7.0 2.8.0 2.9.1 2.10.0 2.11.0 2.12.0 2.13.0 2.14.0
        1.0.1 1.1.2 1.2.0 1.3.0 1.4.0 2.0.3 2.1.0 2.1.6 2.2.0 2.3.0 2.4.1
    """.split(),  # noqa: SIM905
}
# Each variant's precision and options. A model with state cannot have `integer_io`.
VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "float32": ("", {}),
    "fp16": ("fp16", {}),
    "int8": ("int8", {}),
    "static int8": ("int8", {"mode": "static", "integer_io": True}),
    "16-bit activations": ("int8", {"activation_bits": 16}),
    "int4": ("int4", {}),
}


@dataclass(frozen=True)
class File:
    """A row's usual file in one format and precision.

    Attributes:
        digest: Names the file's folder by its contents.
        oldest: The oldest runtime, as the report states it.
        of_release: By release, the digest of its own column's file. Empty if that column refuses
            the model. A lossy variant has these only for the releases before `oldest`.
    """

    row: str
    format: str
    variant: str
    digest: str
    oldest: str
    of_release: dict[str, str]


@dataclass(frozen=True)
class ConvertedRow:
    """A row's files in one format, and JAX's trials."""

    files: list[File]
    trials: Suite


@functools.cache
def column_of(format: str, precision: str = "", release: str = "") -> Column:
    """A format's column, in the installed runtime or in a release."""
    column = compose_column(format, precision, release)
    assert column
    return column


def is_before(format: str, release: str, oldest: str) -> bool:
    """Whether a release is older than a report's oldest runtime."""
    versions = release, oldest.split()[-1]
    if format == "litert":
        return Release.of(versions[0]) < Release.of(versions[1])
    own, floor = (tuple(map(int, version.split("."))) for version in versions)
    return own < floor


def converted(example: Example, row: Row, format: str, folder: Path, again: bool) -> ConvertedRow:
    """Converts a row into `folder`, unless an earlier run has.

    An example with weights gets every variant in its static row and its first symbolic one.
    """
    home = folder / "rows" / re.sub(r"[/ ]", "-", row.name)
    record = home / f"{format}.files"
    if again or not record.exists():
        loaded = _prepared(example, row, home)
        writer = Writer(_quick_to_convert(loaded.program), folder)
        is_quantised = loaded.model.weights and row in example.rows()[:2]
        variants = VARIANTS if is_quantised else ["float32"]
        files = [_file(writer, row.name, format, variant) for variant in variants]
        store.save(ConvertedRow(files, loaded.reference.trials), record)
    found: ConvertedRow = store.load(record)
    return found


def _prepared(example: Example, row: Row, home: Path) -> LoadedRow:
    """The row with JAX's reference, which is computed once for both formats."""
    sources = Sources()
    start.start_worker(sources)
    replace_example(example)
    built, is_new = ModelSpec(sources, example.name, home), not any(home.glob("*.files"))
    if is_new:
        home.mkdir(parents=True, exist_ok=True)
        model.build(built)
    trials = 1 if load_model(built).scenario else 3  # A scenario's trial has dozens of calls.
    spec = RowSpec(row.name, row.name, built, home, seed=0, trials=trials)
    if is_new:
        model.trace(spec)
        model.compute_reference(spec)
    return load_row(spec)


def _quick_to_convert(program: StatefulProgram) -> StatefulProgram:
    """The program with one trace and little calibration, which take most of a conversion's time."""
    entries = {name: replaying(entry) for name, entry in program.entries.items()}
    if program.is_plain:
        batches = list(itertools.islice(entries[PLAIN].calibration(), 2))
        entries[PLAIN] = replace(entries[PLAIN], calibration=lambda: batches)
        return replace(program, entries=entries)
    calls = list(program.calibration())[::8]
    return replace(program, entries=entries, calibration=lambda: calls)


def _file(writer: Writer, row: str, format: str, variant: str) -> File:
    """Writes the usual file of a variant, and those of the releases' own columns."""
    precision, options = VARIANTS[variant]
    if writer.has_state:
        options = {name: x for name, x in options.items() if name != "integer_io"}
    converter = ColumnConverter(column_of(format, precision), options)
    usual, own = writer.digest(converter), {}
    where = converter.where(writer.folder / usual)
    assert where
    for release in reversed(RELEASES[format]):  # Each may reuse the graph of a newer one.
        if not precision or is_before(format, release, where.oldest_runtime):
            converter = ColumnConverter(column_of(format, precision, release), options)
            try:
                own[release] = writer.digest(converter)
            except (UnsupportedError, NoSuchReleaseError):
                own[release] = ""
    return File(row, format, variant, usual, where.oldest_runtime, own)
