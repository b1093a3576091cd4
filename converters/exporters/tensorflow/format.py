"""The record of TensorFlow's format, the SavedModel."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from jaxcross.converters.backends import TENSORFLOW
from jaxcross.converters.exporters.format import FileContents, Format
from jaxcross.converters.options import OptionValues
from jaxcross.converters.signature import Names, unused

if TYPE_CHECKING:
    from jaxcross.converters.passes.pipeline import Pipeline


def _pipeline(values: OptionValues) -> Pipeline:
    from jaxcross.converters.exporters.tensorflow.target import PIPELINE

    return PIPELINE


def _write(contents: FileContents, folder: Path, values: OptionValues) -> None:
    from jaxcross.converters.exporters.tensorflow.write import write

    write(contents.models, folder)


def _rename(names: Names) -> Names:
    """Makes the inputs' names valid, and distinct even without their case and punctuation.

    TensorFlow allows few characters in an input's name, and ignores those two when it matches one.
    """
    by_plain_name: dict[str, str] = {}
    for given in names.inputs or ():
        name = re.sub(r"[^A-Za-z0-9_./-]", "_", given)
        name = name if name[0].isalpha() else f"input{name}"
        plain = re.sub(r"\W", "_", name.lower())
        free = unused(plain, by_plain_name)
        by_plain_name[free] = name + free[len(plain) :]
    return replace(names, inputs=names.inputs and list(by_plain_name.values()))


FORMAT = Format(
    name="tensorflow",
    title="TensorFlow",
    description="a SavedModel of plain ops, with no XLA op and no Python callback,",
    file="saved_model.pb",
    is_folder=True,
    requires=(TENSORFLOW,),
    pipeline=_pipeline,
    write=_write,
    rename=_rename,
)
