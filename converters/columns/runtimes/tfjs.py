"""TensorFlow.js: in Node, and on each of its back ends in the browser."""

from __future__ import annotations

from dataclasses import replace

from jaxcross.converters.columns.runtime import FLOAT16, Restrictions, Runtime
from jaxcross.converters.exporters.tfjs.format import FORMAT
from jaxcross.converters.loaders.session import Settings
from jaxcross.converters.options import ColumnOption, OptionValues
from jaxcross.converters.runtimes import tfjs_files
from jaxcross.converters.runtimes.hosts.browser import InBrowser
from jaxcross.converters.runtimes.hosts.node import InNode

BACKEND = ColumnOption(
    "auto",
    "The TensorFlow.js back end. auto is wasm, and cpu for a model that wasm cannot run.",
    choices=("auto", "wasm", "cpu"),
    name="backend",
)


def _on_the_cpu(values: OptionValues) -> Restrictions:
    from jaxcross.converters.exporters.hazards import NAN_SIGN, lost_nan
    from jaxcross.converters.exporters.tfjs.target import LOSES_NAN

    return Restrictions(hazards=(NAN_SIGN, lost_nan("TensorFlow.js", LOSES_NAN.usually)))


def _on_webgl(values: OptionValues) -> Restrictions:
    from jaxcross.converters.exporters.gpu_hazards import INTEGERS_AS_FLOATS, on_a_gpu
    from jaxcross.converters.exporters.tfjs.gpu import for_webgl

    hazards = *on_a_gpu(_on_the_cpu(values).hazards), INTEGERS_AS_FLOATS
    return Restrictions(for_webgl, hazards=hazards)


def _on_webgpu(values: OptionValues) -> Restrictions:
    from jaxcross.converters.exporters.tfjs.gpu import for_webgpu

    return replace(_on_webgl(values), pipeline=for_webgpu)


NODE = Runtime(
    name="",
    format=FORMAT,
    title="TF.js in Node",
    description="by TensorFlow.js in Node on one thread. A note in each cell names the back end "
    "that ran it",
    host=lambda values: InNode(),
    settings=lambda values: Settings(backend=values[BACKEND]),
    restrictions=_on_the_cpu,
    options=(BACKEND,),
    where=tfjs_files.where,
)
WASM = Runtime(
    name="wasm",
    format=FORMAT,
    title="WebAssembly",
    description="by TensorFlow.js in Chromium, as WebAssembly",
    host=lambda values: InBrowser("tfjs", "wasm"),
    restrictions=_on_the_cpu,
    where=tfjs_files.where,
)
WEBGL = replace(
    WASM,
    name="webgl",
    title="WebGL",
    description="by TensorFlow.js in Chromium, on WebGL",
    host=lambda values: InBrowser("tfjs", "webgl"),
    settings=lambda values: Settings(float16=values[FLOAT16]),
    restrictions=_on_webgl,
    options=(FLOAT16,),
    gpu=True,
)
WEBGPU = replace(
    WASM,
    name="webgpu",
    title="WebGPU",
    description="by TensorFlow.js in Chromium, on WebGPU",
    host=lambda values: InBrowser("tfjs", "webgpu"),
    restrictions=_on_webgpu,
    gpu=True,
)
