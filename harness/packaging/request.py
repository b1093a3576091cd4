"""What the main process asks of the worker that writes a package."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxcross.harness.tasks.specs import ColumnSpec, RowSpec
from jaxcross.reports.results import CellResult, CheckpointInfo


class Language(enum.Enum):
    """`AUTO` is the language in which the cell was checked: Python or JavaScript."""

    AUTO = "auto"
    CPP = "cpp"


@dataclass(frozen=True)
class PackageOptions:
    """The user's choices, which hold for every package of a run.

    Attributes:
        name: The name to install. If it is empty, one is made from the row and the converter.
        license: An SPDX expression, such as `MIT`.
        license_file: The text of the licence.
        extra_files: Files for the application to read, such as labels.
    """

    language: Language = Language.AUTO
    name: str = ""
    version: str = "0.1.0"
    license: str = ""
    license_file: Path | None = None
    extra_files: Sequence[Path] = ()


@dataclass(frozen=True)
class PackageRequest:
    """A cell that passed, and where its package goes.

    Attributes:
        artifact: The folder that the converter wrote.
        versions: The libraries that converted and ran the model, by distribution.
    """

    row: RowSpec
    column: ColumnSpec
    cell: CellResult
    artifact: Path
    checkpoint: CheckpointInfo | None
    versions: Mapping[str, str]
    options: PackageOptions
    destination: Path
