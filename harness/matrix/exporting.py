"""From a cell's artifact to the file that the user asked for."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from jaxcross.converters.columns.names import FORMATS, parse_column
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
from jaxcross.reports.results import CellResult

_SUFFIXES = {suffix: each.name for each in FORMATS.values() for suffix in each.suffixes}
# The formats that are one file, with its name in the artifact. The others are folders.
_FILES = {each.name: each.file for each in FORMATS.values() if not each.is_folder}
_TFJS_FILE = "model.json"


@dataclass(frozen=True)
class Export:
    """A file or folder to write, and the column that writes and checks it."""

    path: Path
    format: str
    column: str

    @staticmethod
    def plan(
        path: str | os.PathLike[str], format: str | None, precision: str | None, runtime: str | None
    ) -> Export:
        """Chooses the column, or raises a UsageError if that or the place will not do."""
        if not os.fspath(path).strip() or "://" in os.fspath(path):
            raise UsageError(f"Cannot export to {os.fspath(path)!r}. Give a path on this machine.")
        place = Path(os.path.expanduser(path)).absolute()
        chosen = (format or _SUFFIXES.get(place.suffix.lower(), "")).strip().lower()
        if not chosen:
            raise UsageError(
                f"The name {place.name!r} does not tell the format. End it with .onnx or .tflite, "
                "or give the format: onnx, litert, tfjs or tensorflow."
            )
        parts = zip("+@", (precision, runtime), strict=True)
        column = chosen + "".join(mark + part.strip().lower() for mark, part in parts if part)
        if not parse_column(column) or chosen not in FORMATS:
            raise no_such_combination(column)
        if chosen == "tfjs" and place.suffix.lower() == ".json":
            if place.name != _TFJS_FILE:
                raise UsageError(f"TF.js needs a folder, or the path of the {_TFJS_FILE} in one.")
            place = place.parent
        with writing_to(place):
            is_folder = chosen not in _FILES or (place / LAYOUT_FILE).exists()
            if is_folder:
                check_replaceable(place)
            elif place.exists() and not place.is_file():
                kind = "a folder" if place.is_dir() else "no regular file"
                raise UsageError(f"{place} is {kind}. Give the path of a file.")
            check_writable(place if is_folder else Path(os.path.realpath(place)).parent)
        return Export(place, chosen, column)

    def deliver(self, cell: CellResult, artifact: Path) -> CellResult:
        """Puts the artifact in its place, all at once. Returns the record of what stands there."""
        is_file = self.format in _FILES and (artifact / _FILES[self.format]).exists()
        with writing_to(self.path):
            if is_file:
                self._deliver_file(artifact / _FILES[self.format])
            else:
                with replacing(self.path) as folder:
                    shutil.copytree(artifact, folder, dirs_exist_ok=True)
        dtypes = Dtypes.read(artifact)
        notes = [
            f"Its {real} inputs and outputs are {other} tensors."
            for real, other in dtypes.carriers.items()
        ]
        if self.format in _FILES and not is_file:
            notes.append(
                "It is a folder, with a graph for each entry point over one file of weights."
            )
        for side, grids in (("input", dtypes.input_grids), ("output", dtypes.output_grids)):
            notes += [
                f"Its {side} {index} is {dtype}: a level q stands for {scale:.9g} * (q - {zero})."
                for index, scale, zero, dtype in grids
            ]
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
