"""ONNX Runtime: in the worker, in a given release, and in the browser."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from jaxcross.converters.backends import ONNX_RUNTIME, NoSuchReleaseError, UnavailableError
from jaxcross.converters.columns.runtime import Restrictions, Runtime
from jaxcross.converters.exporters.onnx.format import FORMAT, OPSET, WIDE_OPSET
from jaxcross.converters.exporters.precisions import ACTIVATION_BITS
from jaxcross.converters.loaders import onnxruntime as loader
from jaxcross.converters.loaders.session import Settings
from jaxcross.converters.options import ColumnOption, OptionValues
from jaxcross.converters.runtimes import onnx_files
from jaxcross.converters.runtimes.causes import onnxruntime_cause
from jaxcross.converters.runtimes.hosts.browser import InBrowser
from jaxcross.converters.runtimes.hosts.environment import InEnvironment, onnxruntime_release
from jaxcross.converters.runtimes.hosts.worker import InWorker

if TYPE_CHECKING:
    from jaxcross.converters.columns.profilers.calls import Profiler

PROVIDER = ColumnOption(
    "",
    "An installed execution provider, such as CUDA, TensorRT or CoreML. Empty for the CPU's.",
    name="provider",
)


class _WithProvider(InWorker):
    """Makes the column unavailable if its execution provider is not installed."""

    def start(self, settings: Settings) -> str:
        try:
            loader.find_provider(settings.provider)
        except ValueError as error:
            raise UnavailableError(str(error)) from None
        return ""


def _on_the_cpu(values: OptionValues) -> Restrictions:
    from jaxcross.converters.exporters.hazards import NAN_SIGN, lost_nan
    from jaxcross.converters.exporters.onnx.target import LOSES_NAN, with_state

    if values[OPSET] not in OPSET.choices:  # The default of a release that is too old.
        raise NoSuchReleaseError("jaxcross writes ONNX for ONNX Runtime 1.11 and later.")
    hazards = NAN_SIGN, lost_nan("ONNX Runtime", LOSES_NAN.usually)
    return Restrictions(with_state=with_state, hazards=hazards)


def _on_webgpu(values: OptionValues) -> Restrictions:
    from jaxcross.converters.exporters.gpu_hazards import on_a_gpu
    from jaxcross.converters.exporters.onnx.gpu import for_webgpu

    return Restrictions(for_webgpu, hazards=on_a_gpu(_on_the_cpu(values).hazards))


def _of_release(release: onnx_files.Release, values: OptionValues) -> Restrictions:
    usual = _on_the_cpu(values)
    if values[ACTIVATION_BITS] == 16 and onnx_files.newest_opset(release) < WIDE_OPSET:
        raise NoSuchReleaseError("activation_bits=16 needs ONNX Runtime 1.18 or later.")
    if onnx_files.has_operator(release, "MatMulNBits"):
        return usual
    return replace(usual, abilities=lambda abilities: replace(abilities, int4_offset=None))


def _in_release(version: str) -> Runtime:
    release = tuple(map(int, version.split(".")))
    newest = onnx_files.newest_opset(release)
    return replace(
        CPU,
        name=version,
        title=f"{CPU.title} {version}",
        description="in this release of ONNX Runtime",
        host=lambda values: InEnvironment(loader, onnxruntime_release(version)),
        restrictions=lambda values: _of_release(release, values),
        requires=(),
        options=(replace(OPSET, default=min(OPSET.default, newest)),),
        shares_file=False,
    )


def _profiler() -> Profiler:
    from jaxcross.converters.columns.profilers.onnxruntime import profile

    return profile


CPU = Runtime(
    name="",
    format=FORMAT,
    title="ONNX Runtime",
    description="in ONNX Runtime, on the CPU unless `provider` is set",
    host=lambda values: _WithProvider(loader),
    settings=lambda values: Settings(provider=values[PROVIDER]),
    requires=(ONNX_RUNTIME,),
    restrictions=_on_the_cpu,
    options=(PROVIDER,),
    where=onnx_files.where,
    profiler=_profiler,
    cause=onnxruntime_cause,
    shares_file=True,
    in_release=_in_release,
)
WASM = replace(
    CPU,
    name="wasm",
    title="WebAssembly",
    description="by ONNX Runtime in Chromium, as WebAssembly",
    host=lambda values: InBrowser("onnx", "wasm"),
    requires=(),
    options=(),
)
WEBGPU = replace(
    WASM,
    name="webgpu",
    title="WebGPU",
    description="by ONNX Runtime in Chromium, on WebGPU",
    host=lambda values: InBrowser("onnx", "webgpu"),
    restrictions=_on_webgpu,
    gpu=True,
    shares_file=False,
)
