"""The columns that run in a headless Chromium."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from jaxcross.converters.backends import JAX, ONNX
from jaxcross.converters.columns.litert import RemoteLiteRt
from jaxcross.converters.columns.onnx import RemoteOnnx
from jaxcross.converters.columns.own import FLOAT16
from jaxcross.converters.columns.remote import RemoteColumn
from jaxcross.converters.columns.tfjs import TfjsFiles
from jaxcross.converters.placement import FileOp, Placed, Where
from jaxcross.converters.runtimes import onnx_files
from jaxcross.converters.runtimes.remote.npm import program_version
from jaxcross.converters.runtimes.web import servers

if TYPE_CHECKING:
    from jaxcross.converters.passes.hazards import Hazard
    from jaxcross.converters.passes.pipeline import Pipeline
    from jaxcross.converters.runtimes.remote.server import Server


class InBrowser(RemoteColumn, Placed):
    """`library` is the name of a script in `runtimes/web`, and `npm_name` that of its package."""

    library: ClassVar[str]
    npm_name: ClassVar[str]
    backend: ClassVar[str]
    package_template: ClassVar[str | Path | None] = "web"

    def server(self) -> Server:
        return servers.browser()

    def settings(self) -> dict[str, Any]:
        return {"library": self.library, "backend": self.backend, "float16": self.halves}

    def hazards(self) -> Sequence[Hazard]:
        from jaxcross.converters.exporters.gpu_hazards import on_a_gpu

        return on_a_gpu(super().hazards()) if self.for_gpu else super().hazards()

    def remedy(self) -> str:
        return (
            f"Install a recent Chromium (apt install chromium), or set {servers.CHROMIUM_VARIABLE} "
            "to one. With no GPU, it needs the SwiftShader that comes with it."
        )

    def on_adapter(self, where: Where) -> Where:
        """With the adapter that the page has named."""
        adapter = self.model.said.get("adapter", "") if self.model else ""
        return replace(where, adapter=adapter, gpu=self.for_gpu)

    @classmethod
    def missing(cls) -> str | None:
        reasons = super().missing(), servers.no_chromium(), servers.BROWSER_PACKAGES.missing()
        return "\n".join(filter(None, reasons)) or None

    @classmethod
    def versions(cls) -> dict[str, str]:
        found = re.search(r"\d+(\.\d+)+", program_version(servers.chromium() or "") or "")
        own = {cls.npm_name: servers.BROWSER_PACKAGES.pins[cls.npm_name]}
        return super().versions() | own | ({"chromium": found[0]} if found else {})

    @classmethod
    def announcement(cls) -> str | None:
        return servers.BROWSER_PACKAGES.announcement()


class TfjsWasm(InBrowser, TfjsFiles):
    """jaxcross's own lowering, written as a graph model and run by TensorFlow.js in Chromium, as
    WebAssembly.
    """

    library, npm_name, backend = "tfjs", "@tensorflow/tfjs-core", "wasm"

    def hazards(self) -> Sequence[Hazard]:
        from jaxcross.converters.exporters.gpu_hazards import INTEGERS_AS_FLOATS

        return (*super().hazards(), INTEGERS_AS_FLOATS) if self.for_gpu else super().hazards()

    def where(self, artifact_dir: Path) -> Where:
        if not (self.model and self.for_gpu):
            return self.on_adapter(Where())
        graphs = (json.loads(file.read_text()) for file in artifact_dir.rglob("model.json"))
        ops = [op for graph in graphs for op in _operators(graph["modelTopology"])]
        kernels = self.model.said.get("read_back", ())
        on_cpu = [op for op in ops if op.kind in kernels or op.kind.removesuffix("V2") in kernels]
        return self.on_adapter(Where(delegated=1 - len(on_cpu) / max(1, len(ops)), on_cpu=on_cpu))


def _operators(topology: Any) -> list[FileOp]:
    inner = (node for each in topology["library"]["function"] for node in each["nodeDef"])
    return [
        FileOp(node["op"], node.get("source", ""), node["name"].rpartition("/")[0])
        for node in (*topology["node"], *inner)
        if node["op"] not in ("Const", "Placeholder", "Identity")
    ]


class TfjsWebGpu(TfjsWasm):
    """jaxcross's own lowering, written as a graph model and run by TensorFlow.js in Chromium, on
    WebGPU.
    """

    backend, for_gpu = "webgpu", True

    def pipeline(self) -> Pipeline:
        from jaxcross.converters.exporters.tfjs.gpu import for_webgpu

        return for_webgpu(super().pipeline())


class TfjsWebGl(TfjsWasm):
    """jaxcross's own lowering, written as a graph model and run by TensorFlow.js in Chromium, on
    WebGL.
    """

    backend, for_gpu, float16 = "webgl", True, FLOAT16

    def pipeline(self) -> Pipeline:
        from jaxcross.converters.exporters.tfjs.gpu import for_webgl

        return for_webgl(super().pipeline())


class OnnxWasm(InBrowser, RemoteOnnx):
    """jaxcross's own lowering, written as ONNX and run by ONNX Runtime in Chromium, as
    WebAssembly.
    """

    requires = (JAX, ONNX)
    library, npm_name, backend = "onnx", "onnxruntime-web", "wasm"

    def where(self, artifact_dir: Path) -> Where:
        return self.on_adapter(RemoteOnnx.where(self, artifact_dir))


class OnnxWebGpu(OnnxWasm):
    """jaxcross's own lowering, written as ONNX and run by ONNX Runtime in Chromium, on WebGPU."""

    backend, for_gpu, shared_file = "webgpu", True, None

    def pipeline(self) -> Pipeline:
        from jaxcross.converters.exporters.onnx.gpu import for_webgpu

        return for_webgpu(super().pipeline())

    def stateful_pipeline(self) -> Pipeline:
        return self.pipeline()

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "verbose": True}

    def where(self, artifact_dir: Path) -> Where:
        graphs = onnx_files.graphs_in(artifact_dir)
        share, on_cpu = onnx_files.left_to_cpu(graphs, self.model.log if self.model else ())
        oldest = onnx_files.oldest_runtime(graphs)
        return self.on_adapter(Where(delegated=share, on_cpu=on_cpu, oldest_runtime=oldest))


class LiteRtWasm(InBrowser, RemoteLiteRt):
    """jaxcross's own lowering, written as LiteRT's built-in operators and run by LiteRT.js in
    Chromium, as WebAssembly.
    """

    library, npm_name, backend = "litert", "@litertjs/core", "wasm"
    static_only = "LiteRT.js"

    def pipeline(self) -> Pipeline:
        from jaxcross.converters.exporters.litert.target import PIPELINE, for_the_web

        return for_the_web(PIPELINE)

    def where(self, artifact_dir: Path) -> Where:
        return self.on_adapter(self.declared(artifact_dir))


class LiteRtWebGpu(LiteRtWasm):
    """jaxcross's own lowering, written as LiteRT's built-in operators and run by LiteRT.js in
    Chromium, on WebGPU.
    """

    backend, for_gpu, float16 = "webgpu", True, FLOAT16

    def pipeline(self) -> Pipeline:
        from jaxcross.converters.exporters.litert.gpu import for_the_delegate

        return for_the_delegate(super().pipeline())

    def where(self, artifact_dir: Path) -> Where:
        return self.on_adapter(self.on_delegate(artifact_dir))
