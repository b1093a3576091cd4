"""What a TensorFlow.js graph model says of itself."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxcross.converters.loaders.layout import Layout
from jaxcross.converters.loaders.session import Facts
from jaxcross.converters.placement import FileOp, RunLocation

MODEL_FILE = "model.json"


def where(folder: Path, facts: Facts) -> RunLocation:
    """The back end that ran the graphs and, on a GPU, the ops that computed on the CPU."""
    found = RunLocation(facts.adapter, facts.gpu, backend=facts.backend)
    if not facts.gpu or (kernels := facts.read_back) is None:
        return found
    graphs = (json.loads(file.read_text()) for file in folder.rglob(MODEL_FILE))
    ops = [op for graph in graphs for op in _operators(graph["modelTopology"])]
    on_cpu = [op for op in ops if op.kind in kernels or op.kind.removesuffix("V2") in kernels]
    return replace(found, delegated=1 - len(on_cpu) / max(1, len(ops)), on_cpu=on_cpu)


def script_entries(folder: Path) -> dict[str, Any]:
    """For `web/graph_models.js`: each entry point's graph."""
    files = Layout.read(folder).files(MODEL_FILE, f"{{}}/{MODEL_FILE}")
    return {name: {"file": file} for name, file in files.items()}


def _operators(topology: Any) -> list[FileOp]:
    inner = (node for each in topology["library"]["function"] for node in each["nodeDef"])
    return [
        FileOp(node["op"], node.get("source", ""), node["name"].rpartition("/")[0])
        for node in (*topology["node"], *inner)
        if node["op"] not in ("Const", "Placeholder", "Identity")
    ]
