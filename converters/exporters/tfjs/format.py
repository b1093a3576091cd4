"""The record of TensorFlow.js's format, the graph model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from jaxcross.converters.exporters.format import FLOAT64, FileContents, Format
from jaxcross.converters.exporters.precisions import FP16, INT8_WEIGHTS
from jaxcross.converters.loaders.layout import SIGNATURE
from jaxcross.converters.options import OptionValues
from jaxcross.converters.weights import WASM_LIMIT, check_weight_size

if TYPE_CHECKING:
    from jaxcross.converters.passes.pipeline import Pipeline


def _pipeline(values: OptionValues) -> Pipeline:
    from jaxcross.converters.exporters.tfjs.target import PIPELINE

    return PIPELINE


def _write(contents: FileContents, folder: Path, values: OptionValues) -> None:
    from jaxcross.converters.exporters.tfjs.write import write, write_graphs

    if contents.layout:
        write_graphs(contents.models, folder, contents.for_gpu)
    else:
        write(contents.models[SIGNATURE], folder, contents.for_gpu)


FORMAT = Format(
    name="tfjs",
    title="TF.js",
    description="a graph model",
    file="model.json",
    suffixes=(".json",),
    is_folder=True,
    pipeline=_pipeline,
    write=_write,
    precisions=(FP16, INT8_WEIGHTS),
    options=(FLOAT64,),
    check=lambda program: check_weight_size(program, *WASM_LIMIT),
)
