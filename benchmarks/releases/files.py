"""Converts a row in each format and precision: the usual file, and those for older releases."""

from __future__ import annotations

import hashlib
import itertools
import re
import shutil
import tempfile
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.mutation_rows import prepared_row
from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.converters.columns.graphs import abilities_of, pipeline_of
from jaxcross.converters.columns.names import compose_column
from jaxcross.converters.litert_versions import Release
from jaxcross.converters.lowering.errors import UnsupportedError
from jaxcross.converters.stateful import PLAIN, StatefulProgram
from jaxcross.harness.models import store
from jaxcross.harness.models.example import Example, Row
from jaxcross.harness.models.replay import replaying
from jaxcross.harness.tasks.conversion import Conversion
from jaxcross.harness.tasks.row_store import LoadedRow, load_row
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
VARIANTS = ("float32", "fp16", "int8", "static int8", "int4")


@dataclass(frozen=True)
class File:
    """A row's usual file in one format and precision.

    Attributes:
        digest: Names the file's folder by its contents.
        oldest: The oldest runtime, as the report states it.
        of_release: For each release before that, the digest of its own column's file.
    """

    row: str
    format: str
    variant: str
    digest: str
    oldest: str
    of_release: dict[str, str]


@dataclass(frozen=True)
class ConvertedRow:
    """A row's files, and JAX's trials."""

    files: list[File]
    trials: Suite


def converter_for(format: str, variant: str, release: str = "", **options: Any) -> ColumnConverter:
    """The column of a variant, in the installed runtime or in a release."""
    column = compose_column(format, variant.split()[-1].removeprefix("float32"), release)
    assert column
    converter = ColumnConverter(column, options)
    converter.threads = 1
    return converter


def is_before(format: str, release: str, oldest: str) -> bool:
    """Whether a release is older than a report's oldest runtime."""
    versions = release, oldest.split()[-1]
    if format == "litert":
        return Release.of(versions[0]) < Release.of(versions[1])
    own, floor = (tuple(map(int, version.split("."))) for version in versions)
    return own < floor


def converted(example: Example, row: Row, folder: Path, again: bool) -> ConvertedRow:
    """Converts a row into `folder`, unless an earlier run has."""
    record = folder / "rows" / (re.sub(r"[/ ]", "-", row.name) + ".pickle")
    if again or not record.exists():
        record.parent.mkdir(parents=True, exist_ok=True)
        build = None if isinstance(example.builder, str) else example.builder
        with prepared_row(example.name, build, registered=row.name) as spec:
            loaded = load_row(spec)
            store.save(ConvertedRow(list(_files(loaded, folder)), loaded.reference.trials), record)
    found: ConvertedRow = store.load(record)
    return found


def _quick_to_convert(program: StatefulProgram) -> StatefulProgram:
    """The program with one trace and little calibration, which take most of a conversion's time."""
    entries = {name: replaying(entry) for name, entry in program.entries.items()}
    if program.is_plain:
        batches = list(itertools.islice(entries[PLAIN].calibration(), 2))
        entries[PLAIN] = replace(entries[PLAIN], calibration=lambda: batches)
        return replace(program, entries=entries)
    calls = list(program.calibration())[::8]
    return replace(program, entries=entries, calibration=lambda: calls)


def _files(row: LoadedRow, folder: Path) -> Iterator[File]:
    program = _quick_to_convert(row.program)
    for format, releases in RELEASES.items():
        for variant in VARIANTS if row.model.weights else VARIANTS[:1]:
            writer = _Writer(program, format, variant, folder)
            usual = writer.digest("")
            where = converter_for(format, variant).where(folder / usual)
            assert where
            older = [each for each in releases if is_before(format, each, where.oldest_runtime)]
            own = {release: writer.digest(release) for release in older}
            yield File(row.spec.registered, format, variant, usual, where.oldest_runtime, own)


class _Writer:
    """Writes one variant of a row, once for all the releases that have the same kernels."""

    def __init__(self, program: StatefulProgram, format: str, variant: str, folder: Path) -> None:
        self._program, self._names, self._folder = program, (format, variant), folder
        static = {"integer_io": True} if program.is_plain else {"mode": "static"}
        self._options: dict[str, Any] = static if variant == "static int8" else {}
        self._digests: dict[Hashable, str] = {}

    def digest(self, release: str) -> str:
        """The digest of the file for a release. Empty if its column refuses the model."""
        converter = converter_for(*self._names, release, **self._options)
        column, values = converter.column, converter.values
        kernels = frozenset(pipeline_of(column, values).target.kernels.items())
        abilities = abilities_of(column, values) if column.precision else None
        key = kernels, abilities, bool(release), *(values[x] for x in column.format.options)
        if key not in self._digests:
            try:
                self._digests[key] = self._write(converter)
            except UnsupportedError:
                if not release:
                    raise
                self._digests[key] = ""
        return self._digests[key]

    def _write(self, converter: ColumnConverter) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            Conversion(converter, self._program).convert(Path(scratch))
            contents = b"".join(file.read_bytes() for file in sorted(Path(scratch).iterdir()))
            digest = hashlib.sha256(self._program.name.encode() + contents).hexdigest()[:16]
            shutil.copytree(scratch, self._folder / digest, dirs_exist_ok=True)
        return digest
