"""What a `.tflite` file says of itself."""

from __future__ import annotations

import functools
import itertools
import json
import mmap
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxcross.converters.base import NoRuntimeError
from jaxcross.converters.litert_versions import SIGNATURES, Release, since
from jaxcross.converters.loaders.litert import MODEL_FILE
from jaxcross.converters.loaders.session import Facts
from jaxcross.converters.placement import OUTPUT_LINES, FileOp, RunLocation

_PAST_2_GIB = Release.of("2.14")  # Such a file has its weights outside the flatbuffer.


def where(folder: Path, facts: Facts) -> RunLocation:
    """The release that the file needs, the delegate's share, and the ops that a GPU refused."""
    model, share, on_cpu = opened(folder / MODEL_FILE), facts.delegated, list[FileOp]()
    if facts.gpu and share is None:
        share, on_cpu = left_to_cpu(model, facts.log)
    oldest = oldest_runtime(model)
    return RunLocation(facts.adapter, facts.gpu, share, on_cpu, oldest, emulated=facts.emulated)


def script_entries(folder: Path) -> dict[str, Any]:
    """For `web/litert.js`: the file, and the names of each signature's tensors."""
    model = opened(folder / MODEL_FILE)
    return {
        each.SignatureKey().decode(): {
            "file": MODEL_FILE,
            "inputs": [each.Inputs(i).Name().decode() for i in range(each.InputsLength())],
            "outputs": [each.Outputs(i).Name().decode() for i in range(each.OutputsLength())],
        }
        for each in map(model.SignatureDefs, range(model.SignatureDefsLength()))
    }


def refuse_flex(folder: Path) -> None:
    """Raises `NoRuntimeError` if the file needs the Flex delegate."""
    codes = (code.CustomCode() or b"" for code in _codes(opened(folder / MODEL_FILE)))
    if ops := sorted({code[4:].decode() for code in codes if code.startswith(b"Flex")}):
        raise NoRuntimeError(
            "The model needs the Flex delegate, which ai-edge-litert does not have, for: "
            + ", ".join(ops)
        )


def opened(path: Path) -> Any:
    """The file's FlatBuffers table, mapped and not read into memory."""
    from ai_edge_litert import schema_py_generated as schema

    with path.open("rb") as file:
        return schema.Model.GetRootAs(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def oldest_runtime(model: Any) -> str:
    """The first release from which on every one runs the file, by its operators and metadata."""
    needs = [SIGNATURES, *(since(_name(code), code.Version()) for code in _codes(model))]
    named = re.findall(rb"^2\.(\d+)", _metadata(model, "min_runtime_version"))
    needs += (Release(False, (2, int(n))) for n in named)
    if any(model.Buffers(index).Offset() for index in range(model.BuffersLength())):
        needs.append(_PAST_2_GIB)
    return str(max(needs))


def operators(model: Any) -> Iterator[FileOp]:
    """The operators of every subgraph."""
    return itertools.chain.from_iterable(operators_by_subgraph(model))


def operators_by_subgraph(model: Any) -> Iterator[list[FileOp]]:
    """Each subgraph's operators. A tensor's name holds its modules and its line."""
    kinds = list(map(_name, _codes(model)))
    of_outputs = json.loads(_metadata(model, OUTPUT_LINES) or "{}")
    for number, graph in enumerate(map(model.Subgraphs, range(model.SubgraphsLength()))):
        ops = []
        for op in map(graph.Operators, range(graph.OperatorsLength())):
            path, _, line = graph.Tensors(op.Outputs(0)).Name().decode().partition(";")
            line = of_outputs.get(f"{number}:{op.Outputs(0)}", line)
            ops.append(FileOp(kinds[op.OpcodeIndex()], line, path.rpartition("/")[0]))
        yield ops


def left_to_cpu(model: Any, log: Iterable[str]) -> tuple[float | None, list[FileOp]]:
    """The share of operators that the GPU delegate's log says it took, and the refused ones.

    The log names only kinds of operator, so every operator of such a kind is returned.
    """
    text, ops = "\n".join(log), list(operators(model))
    refused = set(re.findall(r"^(?:\w+: )?([A-Z][A-Z\d_]+): ", text, re.MULTILINE))
    counts = re.findall(r"(?:(\d+)|No) operations will run on the GPU.*? (\d+) operations", text)
    on_cpu = sum(int(count) for _, count in set(counts))  # A loop's body is reported many times.
    share = max(0.0, 1 - on_cpu / len(ops)) if counts else None
    return share, [op for op in ops if op.kind in refused]


def _metadata(model: Any, name: str) -> bytes:
    """The content of an entry of the metadata. Nothing if the file has none of that name."""
    entries = map(model.Metadata, range(model.MetadataLength()))
    found = (model.Buffers(each.Buffer()) for each in entries if each.Name() == name.encode())
    return b"".join(bytes(buffer.DataAsNumpy()) for buffer in found)


def _codes(model: Any) -> list[Any]:
    return list(map(model.OperatorCodes, range(model.OperatorCodesLength())))


def _name(code: Any) -> str:
    return _names().get(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()), "")


@functools.cache
def _names() -> dict[int, str]:
    from ai_edge_litert import schema_py_generated as schema

    return {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
