"""The record of the ONNX format."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from jaxcross.converters.backends import ONNX
from jaxcross.converters.exporters.format import CHANNELS_FIRST, FileContents, Format
from jaxcross.converters.exporters.precisions import ACTIVATION_BITS, FP16, INT4, INT8
from jaxcross.converters.loaders.layout import SIGNATURE
from jaxcross.converters.options import ColumnOption, OptionValues

if TYPE_CHECKING:
    from jaxcross.converters.passes.pipeline import Pipeline
    from jaxcross.converters.quantising.abilities import Abilities

OPSET = ColumnOption(20, "The ONNX operator set.", choices=tuple(range(16, 24)), name="opset")
WIDE_OPSET = 21  # The first whose QuantizeLinear gives 16 bits.


def _opset(values: OptionValues) -> int:
    """The operator set to write. Activations of 16 bits raise the default."""
    if values[ACTIVATION_BITS] == 8 or values[OPSET] >= WIDE_OPSET:
        return values[OPSET]
    if OPSET.name in values.chosen:
        raise ValueError(f"activation_bits=16 needs opset {WIDE_OPSET} or later.")
    return WIDE_OPSET


def _pipeline(values: OptionValues) -> Pipeline:
    from jaxcross.converters.exporters.onnx.target import pipeline

    return pipeline(values[OPSET])


def _abilities() -> Abilities:
    from jaxcross.converters.exporters.onnx.quantised import ABILITIES

    return ABILITIES


def _write(contents: FileContents, folder: Path, values: OptionValues) -> None:
    from jaxcross.converters.exporters.onnx.write import write, write_entries

    if contents.layout:
        write_entries(contents.models, folder, _opset(values))
    else:
        write(contents.models[SIGNATURE], folder / FORMAT.file, _opset(values))


FORMAT = Format(
    name="onnx",
    title="ONNX",
    description="ONNX",
    file="model.onnx",
    suffixes=(".onnx",),
    requires=(ONNX,),
    pipeline=_pipeline,
    write=_write,
    precisions=(FP16, INT8, INT4),
    abilities=_abilities,
    options=(OPSET, CHANNELS_FIRST),
)
