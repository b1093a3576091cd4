"""The records of the two formats. Each is its usual format with another interface and packing."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from jaxcross.converters.backends import LITERT, LITERT_LM_BUILDER
from jaxcross.converters.exporters.format import FileContents
from jaxcross.converters.exporters.litert import format as litert
from jaxcross.converters.exporters.onnx import format as onnx
from jaxcross.converters.options import ColumnOption, OptionValues
from jaxcross.converters.program import Program
from jaxcross.converters.stateful import StatefulProgram

NO_TOKENIZER = (
    "A client reads and writes text, so it needs a tokenizer. Give the LanguageModel `tokenizer=`: "
    "a tokenizer.json, its folder, or a name on the Hugging Face hub."
)
# The first with operators for attention, rotary embeddings and RMS norms. Both clients run it.
_OPSET = replace(onnx.OPSET, default=23, choices=(23,))
_ALL_LOGITS = ColumnOption(
    False,
    "Gives the logits after every token, as scoring a text needs, and not only after the last.",
    name="all_logits",
)


def _language_model(program: Program | StatefulProgram) -> StatefulProgram:
    if not (isinstance(program, StatefulProgram) and program.language):
        raise ValueError(
            "This column is for a jaxcross.LanguageModel. Other models go in `onnx` or `litert`."
        )
    if program.language.tokenizer is None:
        raise ValueError(NO_TOKENIZER)
    return program


def _one_graph(program: Program | StatefulProgram, values: OptionValues) -> Program:
    from jaxcross.converters.exporters.clients.onnx_folder import one_graph

    return one_graph(_language_model(program), values[_ALL_LOGITS])


def _write_folder(contents: FileContents, folder: Path, values: OptionValues) -> None:
    from jaxcross.converters.exporters.clients.onnx_folder import write

    write(contents, folder, ONNX_FOLDER.file, values[_OPSET])


def _signatures(program: Program | StatefulProgram, values: OptionValues) -> StatefulProgram:
    from jaxcross.converters.exporters.clients.bundle import signatures

    return signatures(_language_model(program))


def _write_bundle(contents: FileContents, folder: Path, values: OptionValues) -> None:
    from jaxcross.converters.exporters.clients.bundle import write

    write(contents, folder / BUNDLE.file)


ONNX_FOLDER = replace(
    onnx.FORMAT,
    description="a folder of ONNX with the tokenizer and the clients' settings",
    file="onnx/model.onnx",
    suffixes=(),
    is_folder=True,
    adapt=_one_graph,
    write=_write_folder,
    options=(_OPSET, _ALL_LOGITS),
)
BUNDLE = replace(
    litert.FORMAT,
    description="a bundle of a LiteRT model, the tokenizer and the chat template",
    file="model.litertlm",
    suffixes=(".litertlm",),
    requires=(LITERT, LITERT_LM_BUILDER),
    adapt=_signatures,
    write=_write_bundle,
    options=(),
)
