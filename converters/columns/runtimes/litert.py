"""LiteRT: in the worker, in a given release, on its GPU delegate, and in the browser."""

from __future__ import annotations

import functools
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from jaxcross.converters.backends import JAX
from jaxcross.converters.columns.runtime import FLOAT16, Restrictions, Runtime
from jaxcross.converters.exporters.format import FileContents
from jaxcross.converters.exporters.litert.format import FORMAT
from jaxcross.converters.exporters.precisions import ACTIVATION_BITS
from jaxcross.converters.litert_versions import Release
from jaxcross.converters.loaders import litert as loader
from jaxcross.converters.loaders.layout import SIGNATURE
from jaxcross.converters.loaders.session import Settings
from jaxcross.converters.options import ColumnOption, OptionValues
from jaxcross.converters.program import Program
from jaxcross.converters.runtimes import litert_files
from jaxcross.converters.runtimes.causes import litert_cause
from jaxcross.converters.runtimes.hosts.browser import InBrowser
from jaxcross.converters.runtimes.hosts.environment import InEnvironment, litert_release
from jaxcross.converters.runtimes.hosts.gpu_delegate import OnGpuDelegate
from jaxcross.converters.runtimes.hosts.worker import InWorker

if TYPE_CHECKING:
    from jaxcross.converters.columns.profilers.calls import Profiler

XNNPACK = ColumnOption(True, "false runs the file on LiteRT's built-in kernels.", name="xnnpack")


def _common() -> Restrictions:
    from jaxcross.converters.exporters.hazards import LARGE_ANGLES, NAN_SIGN, lost_nan
    from jaxcross.converters.exporters.litert.target import LOSES_NAN, with_state

    hazards = NAN_SIGN, LARGE_ANGLES, lost_nan("LiteRT", LOSES_NAN.usually)
    return Restrictions(with_state=with_state, hazards=hazards)


def _on_the_cpu(values: OptionValues) -> Restrictions:
    from jaxcross.converters.exporters.litert.target import cutting_caches, with_state

    return replace(_common(), with_state=lambda pipeline: cutting_caches(with_state(pipeline)))


def _of_release(release: Release, values: OptionValues) -> Restrictions:
    from jaxcross.converters.exporters.litert import releases

    return replace(
        _common(),
        pipeline=functools.partial(releases.restrict_pipeline, release),
        with_state=functools.partial(releases.restrict_state, release),
        abilities=functools.partial(releases.restrict_abilities, release, values[ACTIVATION_BITS]),
    )


def _on_the_delegate(values: OptionValues) -> Restrictions:
    from jaxcross.converters.exporters.gpu_hazards import on_a_gpu
    from jaxcross.converters.exporters.litert.gpu import for_the_delegate

    # No `with_state`: the delegate misreads the starts of an update in place, on one or two axes.
    return Restrictions(
        pipeline=for_the_delegate,
        hazards=on_a_gpu(_common().hazards),
        static_only="LiteRT's GPU delegate",
    )


def _as_wasm(values: OptionValues) -> Restrictions:
    from jaxcross.converters.exporters.litert.target import for_the_web

    return replace(_common(), pipeline=for_the_web, static_only="LiteRT.js")


def _on_webgpu(values: OptionValues) -> Restrictions:
    web, delegate = _as_wasm(values), _on_the_delegate(values)
    return replace(
        delegate,
        pipeline=lambda pipeline: web.pipeline(delegate.pipeline(pipeline)),
        static_only=web.static_only,
    )


def _write_probe(folder: Path) -> None:
    """Writes `x + x` on four floats. The delegate chooses its adapter only once it has a model."""
    from jaxcross.converters.exporters.model import prepare

    values, spec = OptionValues({}), JAX.load().ShapeDtypeStruct((4,), "float32")
    pipeline = _on_the_delegate(values).pipeline(FORMAT.pipeline(values))
    model = prepare(Program("probe", lambda _, x: [x + x], (), [spec]), pipeline)
    FORMAT.write(FileContents({SIGNATURE: model}, None, for_gpu=True), folder, values)


def _in_release(version: str) -> Runtime:
    return replace(
        CPU,
        name=version,
        title=f"{CPU.title} {version}",
        description="on the CPU in this release: of tflite-runtime from 2.7 to 2.14, and "
        "otherwise of ai-edge-litert",
        host=lambda values: InEnvironment(loader, litert_release(version)),
        restrictions=lambda values: _of_release(Release.of(version), values),
        settings=lambda values: Settings(xnnpack=values[XNNPACK]),
        options=(*CPU.options, XNNPACK),
    )


def _profiler() -> Profiler:
    from jaxcross.converters.columns.profilers.litert import profile

    return profile


CPU = Runtime(
    name="",
    format=FORMAT,
    title="LiteRT",
    description="in ai-edge-litert",
    host=lambda values: InWorker(loader),
    restrictions=_on_the_cpu,
    where=litert_files.where,
    profiler=_profiler,
    cause=litert_cause,
    in_release=_in_release,
)
GPU = replace(
    CPU,
    name="gpu",
    title="GPU delegate",
    description="by its GPU delegate, on a GPU if there is one and otherwise on SwiftShader",
    host=lambda values: OnGpuDelegate(probe=_write_probe),
    settings=lambda values: Settings(float16=values[FLOAT16]),
    restrictions=_on_the_delegate,
    options=(FLOAT16,),
    gpu=True,
)
WASM = replace(
    CPU,
    name="wasm",
    title="WebAssembly",
    description="by LiteRT.js in Chromium, as WebAssembly",
    host=lambda values: InBrowser("litert", "wasm"),
    restrictions=_as_wasm,
)
WEBGPU = replace(
    GPU,
    name="webgpu",
    title="WebGPU",
    description="by LiteRT.js in Chromium, on WebGPU",
    host=lambda values: InBrowser("litert", "webgpu"),
    restrictions=_on_webgpu,
)
