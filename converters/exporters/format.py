"""The record that describes a file format. Each exporter's folder has one, in its `format.py`.

Listing and parsing columns must not import JAX, NumPy or a back end. So a record holds functions,
and each function imports what it needs when it is called.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxcross.converters.backends import Backend
from jaxcross.converters.exporters.precisions import Precision
from jaxcross.converters.language import LanguageProgram
from jaxcross.converters.options import ColumnOption, OptionValues
from jaxcross.converters.program import Program
from jaxcross.converters.signature import Names
from jaxcross.converters.stateful import StatefulProgram

if TYPE_CHECKING:
    from jaxcross.converters.exporters.model import LoweredModel
    from jaxcross.converters.loaders.layout import Layout
    from jaxcross.converters.passes.pipeline import Pipeline
    from jaxcross.converters.quantising.abilities import Abilities

CHANNELS_FIRST = ColumnOption(
    "false",
    "true moves the last axis of each input and output that has four or five axes to second "
    "place. Or name the tensors, with commas between.",
    name="channels_first",
)
FLOAT64 = ColumnOption(
    "refuse",
    "float32 computes 64-bit numbers in 32 bits, and has the cell judged as lossy.",
    choices=("refuse", "float32"),
    lossy=("float32",),
    name="float64",
    min_snr_db=100.0,  # An exact float32 conversion is allowed an error of a hundred-thousandth.
)


@dataclass(frozen=True)
class FileContents:
    """What a format's writer is given.

    Attributes:
        models: The graph of each entry point. A model without state has one, named `SIGNATURE`.
        layout: How the state is passed between calls. None for a model without state.
        for_gpu: Whether a GPU will run the file.
        language: For a `LanguageModel`, its decoder and its tokenizer.
    """

    models: Mapping[str, LoweredModel]
    layout: Layout | None
    for_gpu: bool
    language: LanguageProgram | None = None


def _float_only() -> Abilities:
    from jaxcross.converters.quantising.abilities import Abilities

    return Abilities()


@dataclass(frozen=True)
class Format:
    """A file format that jaxcross writes from its own IR.

    Attributes:
        name: The start of a column's name, such as `onnx`.
        title: The format's name in reports, such as `ONNX`.
        description: Completes "written as ..." in the report.
        file: The name of the model's main file in an artifact.
        suffixes: The endings of a path from which `export` infers this format.
        is_folder: Whether `export` delivers the artifact's folder rather than `file` alone.
        requires: The libraries that the writer needs, beside JAX.
        pipeline: Returns the ops that the format has and the passes that bring a graph to them.
        write: Writes the files into an empty folder.
        precisions: The precisions that a column of this format can have.
        abilities: Returns which layers the format can compute in integers.
        options: The options that every column of this format has.
        rename: Changes a model's own tensor names to ones that the format allows.
        check: Raises an error, before any work is done, for a program that cannot be written.
        adapt: Gives a program the entry points that the format's readers call.
    """

    name: str
    title: str
    description: str
    file: str
    pipeline: Callable[[OptionValues], Pipeline]
    write: Callable[[FileContents, Path, OptionValues], None]
    suffixes: tuple[str, ...] = ()
    is_folder: bool = False
    requires: tuple[Backend, ...] = ()
    precisions: tuple[Precision, ...] = ()
    abilities: Callable[[], Abilities] = _float_only
    options: tuple[ColumnOption[Any], ...] = ()
    rename: Callable[[Names], Names] = lambda names: names
    check: Callable[[Program], None] = lambda program: None
    adapt: Callable[[Program | StatefulProgram, OptionValues], Program | StatefulProgram] = (
        lambda program, values: program
    )
