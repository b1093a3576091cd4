"""What a `.tflite` file says of itself."""

from __future__ import annotations

import functools
import mmap
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxcross.converters.litert_versions import SIGNATURES, since
from jaxcross.converters.placement import FileOp


def opened(path: Path) -> Any:
    """The file's table, which is read only as it is asked."""
    from ai_edge_litert import schema_py_generated as schema

    with path.open("rb") as file:
        return schema.Model.GetRootAs(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def signatures(model: Any) -> dict[str, dict[str, list[str]]]:
    """The names of each one's `inputs` and `outputs`, in the file's order."""
    return {
        each.SignatureKey().decode(): {
            "inputs": [each.Inputs(i).Name().decode() for i in range(each.InputsLength())],
            "outputs": [each.Outputs(i).Name().decode() for i in range(each.OutputsLength())],
        }
        for each in map(model.SignatureDefs, range(model.SignatureDefsLength()))
    }


def flex_ops(model: Any) -> list[str]:
    """The TensorFlow ops that a model leaves to the Flex delegate."""
    codes = (code.CustomCode() for code in _codes(model))
    return sorted({code[4:].decode() for code in codes if code and code.startswith(b"Flex")})


def oldest_runtime(model: Any) -> str:
    """The first release with its operators' versions, or the one that its metadata names."""
    needs = [SIGNATURES, *(since(_name(code), code.Version()) for code in _codes(model))]
    for entry in map(model.Metadata, range(model.MetadataLength())):
        if entry.Name() == b"min_runtime_version":
            text = bytes(model.Buffers(entry.Buffer()).DataAsNumpy())
            needs += map(int, re.findall(rb"^2\.(\d+)", text))
    return f"TensorFlow Lite 2.{max(needs)}"


def operators(model: Any) -> Iterator[FileOp]:
    """Those of every subgraph. The exporter names a tensor after its modules and its line."""
    names = list(map(_name, _codes(model)))
    for graph in map(model.Subgraphs, range(model.SubgraphsLength())):
        for op in map(graph.Operators, range(graph.OperatorsLength())):
            path, _, line = graph.Tensors(op.Outputs(0)).Name().decode().partition(";")
            yield FileOp(names[op.OpcodeIndex()], line, path.rpartition("/")[0])


def left_to_cpu(model: Any, log: Iterable[str]) -> tuple[float | None, list[FileOp]]:
    """The share of operators that the GPU delegate's log says it took, and those that it names.

    It names kinds, so each operator of such a kind is given.
    """
    text, ops = "\n".join(log), list(operators(model))
    refused = set(re.findall(r"^(?:\w+: )?([A-Z][A-Z\d_]+): ", text, re.MULTILINE))
    counts = re.findall(r"(?:(\d+)|No) operations will run on the GPU.*? (\d+) operations", text)
    on_cpu = sum(
        int(count) for _, count in set(counts)
    )  # A loop's body is reported again and again.
    share = max(0.0, 1 - on_cpu / len(ops)) if counts else None
    return share, [op for op in ops if op.kind in refused]


def _codes(model: Any) -> list[Any]:
    return list(map(model.OperatorCodes, range(model.OperatorCodesLength())))


def _name(code: Any) -> str:
    return _names().get(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()), "")


@functools.cache
def _names() -> dict[int, str]:
    from ai_edge_litert import schema_py_generated as schema

    return {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
