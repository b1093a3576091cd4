"""What an ONNX file says of itself, and what each release of ONNX Runtime takes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxcross.converters.backends import ONNX
from jaxcross.converters.loaders.layout import Layout
from jaxcross.converters.loaders.onnxruntime import CPU_PROVIDER, MODEL_FILE
from jaxcross.converters.loaders.session import Facts
from jaxcross.converters.placement import FileOp, RunLocation

Release = tuple[int, ...]

# The first release that takes each operator set, and each version of the format.
_OPSETS = {15: 9, 16: 11, 17: 12, 18: 14, 19: 16, 20: 17, 21: 18, 22: 21, 23: 23, 24: 24}
_FORMATS = {8: 9, 9: 15, 10: 18, 11: 23, 12: 24, 13: 25}
_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")
_OPERATORS = {"MatMulNBits": 18}  # 1.17 loads it, and can hang on a few hundred rows.


def where(folder: Path, facts: Facts) -> RunLocation:
    """The release that the files need, and the nodes that a GPU or a provider left to the CPU."""
    models = graphs_in(folder)
    found = RunLocation(
        facts.adapter, facts.gpu, oldest_runtime=oldest_runtime(models), emulated=facts.emulated
    )
    if facts.gpu:
        share, on_cpu = left_to_cpu(models, facts.log)
        return replace(found, delegated=share, on_cpu=on_cpu)
    if not facts.placed:
        return found
    left = [(kind, name) for provider, kind, name in facts.placed if provider == CPU_PROVIDER]
    share, on_cpu = _fallbacks(models, len(facts.placed) - len(left), left)
    return replace(found, delegated=share, on_cpu=on_cpu, accelerator="provider")


def script_entries(folder: Path) -> dict[str, Any]:
    """For `web/onnx.js`: each entry point's graph, and the files of weights beside it."""
    data = [file.name for file in folder.glob("*.data")]
    files = Layout.read(folder).files(MODEL_FILE, "{}.onnx")
    return {name: {"file": file, "data": data} for name, file in files.items()}


def newest_opset(release: Release) -> int:
    """The newest operator set that a release takes, of those that are known here."""
    return max((n for n, minor in _OPSETS.items() if (1, minor) <= release), default=0)


def has_operator(release: Release, name: str) -> bool:
    """Whether a release has one of ONNX Runtime's own operators."""
    return (1, _OPERATORS[name]) <= release


def graphs_in(folder: Path) -> list[Any]:
    """The models of an artifact, without the weights that stand beside them."""
    return [ONNX.load().load(x, load_external_data=False) for x in sorted(folder.glob("*.onnx"))]


def nodes_of(graph: Any) -> Iterator[Any]:
    """A graph's nodes, with those in its loops and branches."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g) if attribute.HasField("g") else ()


def oldest_runtime(models: Iterable[Any]) -> str:
    """The first release that takes the models. Empty if it is newer than any known here."""
    needs: list[int | None] = []
    for model in models:
        opsets = [x.version for x in model.opset_import if x.domain in ("", "ai.onnx")]
        needs += [_OPSETS.get(max(opset, min(_OPSETS))) for opset in opsets]
        needs.append(_FORMATS.get(max(model.ir_version, min(_FORMATS))))
        needs += [_OPERATORS.get(node.op_type, 0) for node in nodes_of(model.graph)]
    return f"onnxruntime 1.{max(filter(None, needs))}" if needs and None not in needs else ""


def left_to_cpu(models: Sequence[Any], log: Iterable[str]) -> tuple[float | None, list[FileOp]]:
    """The share of nodes that a verbose log puts on the GPU, and the other nodes."""
    named = [(x.op_type, x.name) for model in models for x in nodes_of(model.graph) if x.name]
    return _fallbacks(models, *_read_placements(log, named))


def _fallbacks(
    models: Sequence[Any], taken: int | None, left: Iterable[tuple[str, str]]
) -> tuple[float | None, list[FileOp]]:
    """The adapter's share, from its count of nodes and the kinds and names of those that it left.

    Nodes that only compute sizes, or that convert levels for the CPU or the caller, are on the CPU
    by design, and do not count.
    """
    nodes = {node.name: node for model in models for node in nodes_of(model.graph) if node.name}
    of_sizes = {name for model in models for name in _of_sizes(model.graph)}
    on_cpu = [
        _op(kind, nodes.get(name))
        for kind, name in left
        if name not in of_sizes and kind not in _CONVERSIONS
    ]
    return (None if taken is None else taken / max(1, taken + len(on_cpu))), on_cpu


def _read_placements(
    log: Iterable[str], all_nodes: Sequence[tuple[str, str]]
) -> tuple[int | None, list[tuple[str, str]]]:
    """The count of nodes on the GPU, if the log gives it, and the kind and name of the others."""
    on_gpu, on_cpu, provider = 0, list[tuple[str, str]](), ""
    for line in log:
        if found := re.search(r"(All nodes|Node\(s\)) placed on \[(\w+)\].*: (\d+)", line):
            provider = found[2]
            if not provider.startswith("CPU"):
                on_gpu += int(found[3])
            elif found[1] == "All nodes":
                on_cpu += all_nodes
        elif provider.startswith("CPU") and (found := re.search(r"\]   (\w+) \((.*)\)", line)):
            on_cpu.append((found[1], found[2]))
    return (on_gpu if provider else None), on_cpu


def _op(kind: str, node: Any) -> FileOp:
    """Describes a node. `node` is None for one that the runtime fused, which no file has."""
    return FileOp(kind, node.doc_string, node.name.rpartition("/")[0]) if node else FileOp(kind)


def _of_sizes(graph: Any) -> Iterator[str]:
    """The names of the nodes that only compute sizes."""
    known, sizes = {x.name for x in graph.initializer}, set[str]()
    for node in nodes_of(graph):
        given = set(node.input) - known
        is_vector = node.op_type not in ("Expand", "Range", "Loop", "Scan", "If")
        if node.op_type == "Shape" or (given and given <= sizes and is_vector):
            sizes.update(node.output)
            yield node.name
