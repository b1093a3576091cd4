"""Every runtime, and the parsing of a name `FORMAT[+PRECISION][@RUNTIME]` into a `Column`."""

from __future__ import annotations

import re

from jaxcross.converters.columns.column import Column
from jaxcross.converters.columns.runtime import Runtime
from jaxcross.converters.columns.runtimes import (
    clients,
    devices,
    litert,
    micro,
    onnxruntime,
    openvino,
    qnn,
    tensorflow,
    tfjs,
)
from jaxcross.converters.exporters.precisions import STATIC_INT8

# A new runtime is one more line here. A new format comes in with its usual runtime.
RUNTIMES = (
    devices.ONNX_CPU,
    openvino.CPU,
    onnxruntime.WASM,
    onnxruntime.WEBGPU,
    devices.ONNX_ARM64,
    qnn.NPU,
    devices.LITERT_CPU,
    litert.WASM,
    litert.WEBGPU,
    litert.GPU,
    devices.LITERT_ARM64,
    micro.MICRO,
    tfjs.NODE,
    tfjs.WASM,
    tfjs.WEBGL,
    tfjs.WEBGPU,
    tensorflow.CPU,
    clients.GENAI,
    clients.TRANSFORMERS_JS,
    clients.LITERT_LM,
)
FORMATS = {runtime.format.name: runtime.format for runtime in RUNTIMES if not runtime.name}

_NAME = re.compile(r"([^+@]*)(?:\+([^@]+))?(?:@(.+))?")
_VERSION = re.compile(r"[0-9]{1,4}(\.[0-9]{1,4}){1,2}")


def parse_column(name: str) -> Column | None:
    """Returns the column with this name, or None if jaxcross has no such column of its own."""
    parts = _NAME.fullmatch(name)
    return compose_column(*parts.groups("")) if parts else None


def compose_column(format: str, precision: str = "", runtime: str = "") -> Column | None:
    """Returns the column whose parts have these names, or None if they do not go together."""
    if (found := _find_runtime(format, runtime)) is None:
        return None
    if not precision:
        return Column(found.format, None, found)
    offered = {each.name: each for each in found.format.precisions}
    return Column(found.format, offered[precision], found) if precision in offered else None


def listed_columns() -> list[Column]:
    """Returns each runtime's float column, and each precision in its format's usual runtime."""
    return [
        Column(runtime.format, precision, runtime)
        for runtime in RUNTIMES
        for precision in (None, *(() if runtime.name else runtime.format.precisions))
    ]


def starts_like_a_column(name: str) -> bool:
    """Whether a name is a format's followed by a precision or a runtime, known or not."""
    return name.lower().startswith(tuple(each + mark for each in FORMATS for mark in "+@"))


def describe_combinations() -> str:
    """Says which names exist, for the error about one that does not."""
    listed = ", ".join(column.name for column in listed_columns())
    releases = " and ".join(r.format.name for r in RUNTIMES if r.in_release and not r.name)
    return (
        f"{listed}, and {releases} in a release of their runtime, such as onnx@1.17.3. "
        f"{describe_precisions()}"
    )


def describe_precisions() -> str:
    """Says which precisions go with which runtimes."""
    only_int8 = " and ".join(r.name for r in RUNTIMES if r.format.precisions == (STATIC_INT8,))
    return (
        "Any of a format's precisions goes with any of its runtimes, as in onnx+int8@openvino, "
        f"but {only_int8} have only int8."
    )


def _find_runtime(format: str, name: str) -> Runtime | None:
    by_name = {runtime.name: runtime for runtime in RUNTIMES if runtime.format.name == format}
    usual = by_name.get("")
    if usual and usual.in_release and _VERSION.fullmatch(name):
        return usual.in_release(name)
    return by_name.get(name)
