"""From a cell's artifact to the file that the user asked for."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from jaxcross.converters.columns.column import Column
from jaxcross.converters.columns.names import FORMATS, compose_column
from jaxcross.converters.columns.runtimes.clients import GENAI, LITERT_LM
from jaxcross.converters.folders import (
    check_replaceable,
    check_writable,
    install,
    replacing,
    staging_in,
)
from jaxcross.converters.loaders.dtypes import Dtypes
from jaxcross.converters.loaders.layout import LAYOUT_FILE
from jaxcross.harness.catalog.selection import no_such_combination
from jaxcross.harness.errors import UsageError, writing_to
from jaxcross.harness.workers import machine
from jaxcross.reports.results import CellResult

_BY_SUFFIX = {suffix: each for each in FORMATS.values() for suffix in each.suffixes}
_MOST_THREADS = 8
_FOLDER_NOTE = "It is a folder, with a graph for each entry point over one file of weights."


@dataclass(frozen=True)
class Export:
    """A file or folder to write, and the column that writes and checks it."""

    path: Path
    column: Column

    @staticmethod
    def plan(
        path: str | os.PathLike[str],
        format: str | None,
        precision: str | None,
        runtime: str | None,
        is_language: Callable[[], bool],
    ) -> Export:
        """Chooses the column, or raises a UsageError if that or the place will not do.

        Args:
            is_language: Tells whether the model is a `LanguageModel`, if that matters. For one,
                the format `onnx` with no runtime means its clients' folder.
        """
        if not os.fspath(path).strip() or "://" in os.fspath(path):
            raise UsageError(f"Cannot export to {os.fspath(path)!r}. Give a path on this machine.")
        place = Path(os.path.expanduser(path)).absolute()
        format, precision, runtime = (
            (part or "").strip().lower() for part in (format, precision, runtime)
        )
        column = _column(place, format, precision, runtime)
        if format == GENAI.format.name and not runtime and is_language():
            column = replace(column, format=GENAI.format, runtime=GENAI)
        chosen = column.format
        if chosen.is_folder and place.suffix.lower() in chosen.suffixes:
            if place.name != chosen.file:
                raise UsageError(
                    f"{chosen.title} needs a folder, or the path of the {chosen.file} in one."
                )
            place = place.parent
        _check_place(place, chosen.is_folder)
        return Export(place, column)

    @property
    def threads(self) -> int:
        """How many threads the export may use. A client's check is minutes of matrix products."""
        return min(machine.cores(), _MOST_THREADS) if self.column.runtime.is_client else 1

    def deliver(self, cell: CellResult, artifact: Path) -> CellResult:
        """Puts the artifact in its place, all at once. Returns the record of what stands there."""
        chosen, notes = self.column.format, list(_dtype_notes(Dtypes.read(artifact)))
        with writing_to(self.path):
            if not chosen.is_folder and (artifact / chosen.file).exists():
                self._deliver_file(artifact / chosen.file)
            else:
                with replacing(self.path) as folder:
                    shutil.copytree(artifact, folder, dirs_exist_ok=True)
                notes += [] if chosen.is_folder else [_FOLDER_NOTE]
        return replace(cell, artifact=str(self.path), log=None, notes=(*cell.notes, *notes))

    def _deliver_file(self, file: Path) -> None:
        if self.path.is_dir():
            raise UsageError(f"{self.path} is a folder. Give the path of a file.")
        place = Path(os.path.realpath(self.path))
        with staging_in(place.parent) as staging:
            files = {place: Path(shutil.copyfile(file, staging / "model"))}
            for data in file.parent.glob(f"{file.name}.data"):
                from jaxcross.converters.exporters.onnx.file import point_at

                beside = place.with_name(place.name + data.suffix)
                if beside.exists() and not place.exists():
                    raise UsageError(
                        f"The weights would replace {beside}, which belongs to no model there. "
                        "Move it, or choose another name."
                    )
                point_at(files[place], beside.name)
                files[beside] = Path(shutil.copyfile(data, staging / "data"))
            install(files, staging)


def _column(place: Path, format: str, precision: str, runtime: str) -> Column:
    """The column with these parts. Without a format, the suffix of the path decides."""
    if place.suffix.lower() in LITERT_LM.format.suffixes:
        format, runtime = format or LITERT_LM.format.name, runtime or LITERT_LM.name
    if not format and place.suffix.lower() not in _BY_SUFFIX:
        suffixes = [f.suffixes[0] for f in FORMATS.values() if f.suffixes and not f.is_folder]
        raise UsageError(
            f"The name {place.name!r} does not tell the format. End it with "
            f"{' or '.join(suffixes)}, or give one of the formats {', '.join(FORMATS)}."
        )
    format = format or _BY_SUFFIX[place.suffix.lower()].name
    if (column := compose_column(format, precision, runtime)) is None:
        name = format + (precision and f"+{precision}") + (runtime and f"@{runtime}")
        raise no_such_combination(name)
    return column


def _check_place(place: Path, is_folder: bool) -> None:
    """Raises a UsageError now if the export could not be written there later."""
    with writing_to(place):
        if is_folder or (place / LAYOUT_FILE).exists():  # A model with state may be a folder.
            check_replaceable(place)
            check_writable(place)
        elif place.exists() and not place.is_file():
            kind = "a folder" if place.is_dir() else "no regular file"
            raise UsageError(f"{place} is {kind}. Give the path of a file.")
        else:
            check_writable(Path(os.path.realpath(place)).parent)


def _dtype_notes(dtypes: Dtypes) -> Iterator[str]:
    """What a caller of the file must know about tensors whose dtype is not the model's."""
    for real, other in dtypes.carriers.items():
        yield f"Its {real} inputs and outputs are {other} tensors."
    for side, grids in (("input", dtypes.input_grids), ("output", dtypes.output_grids)):
        for index, scale, zero, dtype in grids:
            yield f"Its {side} {index} is {dtype}: a level q stands for {scale:.9g} * (q - {zero})."
