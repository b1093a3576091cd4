"""The record of LiteRT's format, the `.tflite` flatbuffer."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from jaxcross.converters.backends import LITERT
from jaxcross.converters.exporters.format import CHANNELS_FIRST, FLOAT64, FileContents, Format
from jaxcross.converters.exporters.precisions import FP16, INT4, INT8
from jaxcross.converters.loaders.layout import SIGNATURE
from jaxcross.converters.options import OptionValues

if TYPE_CHECKING:
    from jaxcross.converters.passes.pipeline import Pipeline
    from jaxcross.converters.quantising.abilities import Abilities


def _pipeline(values: OptionValues) -> Pipeline:
    from jaxcross.converters.exporters.litert.target import PIPELINE

    return PIPELINE


def _abilities() -> Abilities:
    from jaxcross.converters.exporters.litert.quantised import ABILITIES

    return ABILITIES


def _write(contents: FileContents, folder: Path, values: OptionValues) -> None:
    from jaxcross.converters.exporters.litert.write import write, write_signatures

    path = folder / FORMAT.file
    if contents.layout:
        write_signatures(contents.models, path, contents.layout.to_json(), contents.for_gpu)
    else:
        write(contents.models[SIGNATURE], path, contents.for_gpu)


FORMAT = Format(
    name="litert",
    title="LiteRT",
    description="LiteRT's built-in operators",
    file="model.tflite",
    suffixes=(".tflite", ".litert"),
    requires=(LITERT,),
    pipeline=_pipeline,
    write=_write,
    precisions=(FP16, INT8, INT4),
    abilities=_abilities,
    options=(CHANNELS_FIRST, FLOAT64),
)
