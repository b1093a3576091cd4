"""The columns that run in a Python process of their own: old releases, and LiteRT on a GPU."""

from __future__ import annotations

import abc
import contextlib
import functools
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from jaxcross.converters.backends import JAX, ONNX, NoSuchReleaseError, UnavailableError
from jaxcross.converters.columns.litert import RemoteLiteRt
from jaxcross.converters.columns.onnx import OPSETS, Onnx, RemoteOnnx, opset_option
from jaxcross.converters.columns.own import FLOAT16
from jaxcross.converters.columns.remote import RemoteColumn
from jaxcross.converters.placement import Where
from jaxcross.converters.program import Program
from jaxcross.converters.runtimes import onnx_files
from jaxcross.converters.runtimes.side import gpu
from jaxcross.converters.runtimes.side.environment import Environment

if TYPE_CHECKING:
    from jaxcross.converters.passes.hazards import Hazard
    from jaxcross.converters.passes.pipeline import Pipeline
    from jaxcross.converters.quantising.abilities import Abilities
    from jaxcross.converters.runtimes.remote.server import Server


class InRelease(RemoteColumn):
    """Runs in one release of the format's usual runtime."""

    takes_threads = True
    environment: ClassVar[Environment]
    release: ClassVar[tuple[int, ...]]

    @classmethod
    @abc.abstractmethod
    def attributes(cls, version: str, release: tuple[int, ...]) -> dict[str, Any]:
        """Those of the subclass for one release."""

    def server(self) -> Server:
        return self.environment.server()

    def remedy(self) -> str:
        return f"To install it again, delete {self.environment.folder}."

    @classmethod
    def versions(cls) -> dict[str, str]:
        own = cls.environment
        return {**super().versions(), f"{own.distribution}@{own.version}": own.version}

    @classmethod
    def announcement(cls) -> str | None:
        return cls.environment.announcement()


class OnnxInRelease(InRelease, RemoteOnnx):
    """jaxcross's own lowering, written as ONNX and run in this release of ONNX Runtime."""

    requires = (JAX, ONNX)
    shared_file = None

    @classmethod
    def attributes(cls, version: str, release: tuple[int, ...]) -> dict[str, Any]:
        opset = min(Onnx.opset.default, onnx_files.newest_opset(release))
        environment = Environment("onnxruntime", version, release < (1, 19))
        return {"environment": environment, "opset": opset_option(opset)}

    def start(self) -> None:
        super().start()
        if self.opset < OPSETS[0]:
            raise NoSuchReleaseError("jaxcross writes ONNX for ONNX Runtime 1.11 and later.")

    def settings(self) -> dict[str, Any]:
        return {"library": "onnx", "module": "onnxruntime", "threads": self.threads}


class LiteRtInRelease(InRelease, RemoteLiteRt):
    """jaxcross's own lowering, written as LiteRT's built-in operators and run on the CPU in this
    release: of tflite-runtime from 2.7 to 2.14, and otherwise of ai-edge-litert.
    """

    @classmethod
    def attributes(cls, version: str, release: tuple[int, ...]) -> dict[str, Any]:
        if (2, 7) <= release < (2, 15):
            return {"environment": Environment("tflite-runtime", version, True)}
        # The first ai-edge-litert has the operators of TensorFlow Lite 2.17, and the next of 2.18.
        own = Environment("ai-edge-litert", version, False)
        return {"environment": own, "release": (2, 17 if release < (1, 1) else 18)}

    def settings(self) -> dict[str, Any]:
        module = f"{self.environment.distribution.replace('-', '_')}.interpreter"
        return {"library": "litert", "module": module, "threads": self.threads}

    def pipeline(self) -> Pipeline:
        from jaxcross.converters.exporters.litert import releases

        return releases.restrict_pipeline(self.release, super().pipeline())

    def abilities(self) -> Abilities:
        from jaxcross.converters.exporters.litert import quantised, releases

        return releases.restrict_abilities(self.release, quantised.ABILITIES)

    def where(self, artifact_dir: Path) -> Where:
        share = self.facts().get("delegated")
        return replace(self.declared(artifact_dir), adapter="XNNPACK", delegated=share)


class LiteRtGpu(RemoteLiteRt):
    """jaxcross's own lowering, written as LiteRT's built-in operators and run by its GPU delegate,
    on a GPU if there is one and otherwise on SwiftShader.
    """

    for_gpu, float16 = True, FLOAT16
    static_only = "LiteRT's GPU delegate"

    def pipeline(self) -> Pipeline:
        from jaxcross.converters.exporters.litert.gpu import for_the_delegate

        return for_the_delegate(super().pipeline())

    def hazards(self) -> Sequence[Hazard]:
        from jaxcross.converters.exporters.gpu_hazards import on_a_gpu

        return on_a_gpu(super().hazards())

    def server(self) -> Server:
        return gpu.server(software=_adapter()[0])

    def settings(self) -> dict[str, Any]:
        module = "ai_edge_litert.compiled_model"
        return {
            "library": "litert_gpu",
            "module": module,
            "threads": self.threads,
            "float16": self.halves,
        }

    def greet(self) -> str:
        _, name, has_halves = _adapter()
        if self.halves and not has_halves:
            raise UnavailableError(
                f"On {name} the delegate computes in float32 whatever it is asked. For float16, "
                "use a GPU that has it, or the column litert@webgpu."
            )
        return name

    def where(self, artifact_dir: Path) -> Where:
        return replace(self.on_delegate(artifact_dir), adapter=self.greet(), gpu=True)


@functools.cache
def _adapter() -> tuple[bool, str, bool]:
    """Whether it takes SwiftShader to have an adapter, its name, and whether it has float16."""
    import numpy as np

    from jaxcross.converters.runtimes.remote.model import RemoteModel
    from jaxcross.converters.runtimes.remote.server import RemoteError

    with tempfile.TemporaryDirectory() as name:  # The delegate chooses only once it has a model.
        folder, probe, x = Path(name), LiteRtGpu(), np.full(4, 1 + 2**-20, np.float32)
        spec = JAX.load().ShapeDtypeStruct(x.shape, x.dtype)
        probe.convert(Program("probe", lambda _, x: [x + x], (), [spec]), folder)
        settings = probe.settings() | {"float16": True}
        for software in (False, True):
            server = functools.partial(gpu.server, software)
            with contextlib.suppress(RemoteError):
                model = RemoteModel(server, settings, folder, probe.entries(folder, None))
                (y,), _ = model.run([x])
                model.dispose()
                return software, gpu.adapter_in(model.log), bool(y[0] == 2)
            server().stop()
    raise UnavailableError(
        "LiteRT's GPU delegate finds no adapter. Install the GPU's Vulkan driver, or Chromium "
        "(apt install chromium), whose SwiftShader then stands in."
    )
