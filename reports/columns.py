"""A run's columns with their format, precision and runtime, in the order of the reports."""

from __future__ import annotations

import re
from dataclasses import replace

from jaxcross.reports import matrix
from jaxcross.reports.former_names import current_name
from jaxcross.reports.results import ConverterInfo, Results

# jaxcross's own columns store their parts. These tables describe the others by their names: other
# projects' converters, plugins, and the columns of results that an earlier release stored.
# Each format's title, and its usual runtime:
_FORMATS = {
    "onnx": ("ONNX", "ONNX Runtime"),
    "litert": ("LiteRT", "LiteRT"),
    "tfjs": ("TF.js", "TF.js in Node"),
    "tensorflow": ("TensorFlow", "TensorFlow"),
    "iree": ("IREE", "IREE"),
    "stablehlo": ("StableHLO", "XLA"),
}
_RUNTIMES = {
    "wasm": "WebAssembly",
    "webgl": "WebGL",
    "webgpu": "WebGPU",
    "gpu": "GPU delegate",
    "openvino": "OpenVINO",
}
# The format that another project's converter writes, and what that converter is called:
_THIRD_PARTY = {
    "jax2tf_xla": ("tensorflow", "jax2tf"),
    "jax2tflite": ("litert", "TFLiteConverter"),
    "jax2tflite+flex": ("litert", "TFLiteConverter"),
    "jax2onnx": ("onnx", "jax2onnx"),
    "tensorflowjs": ("tfjs", "tensorflowjs"),
}
_NAME = re.compile(r"([^+@]+)(?:\+([^+@]+))?(?:@([^+@]+))?")
_PRECISIONS = ("", "fp16", "int8", "int4")


def by_format(results: Results) -> dict[str, list[ConverterInfo]]:
    """Groups the columns by their format's title, in order of precision and then of runtime."""
    groups = matrix.group(map(with_parts, results.converters), lambda column: column.format_title)
    return {
        title: sorted(columns, key=lambda column: (coarseness(column), bool(column.runtime)))
        for title, columns in groups.items()
    }


def by_name(results: Results) -> dict[str, ConverterInfo]:
    """Returns the columns by name, in the order of `by_format`."""
    return {column.name: column for columns in by_format(results).values() for column in columns}


def coarseness(column: ConverterInfo) -> int:
    """Ranks a column's precision: 0 for the model's own, and higher for fewer bits."""
    known = column.precision in _PRECISIONS
    return _PRECISIONS.index(column.precision) if known else len(_PRECISIONS)


def with_parts(column: ConverterInfo) -> ConverterInfo:
    """Fills in the parts of a column that stores none, from its name.

    A plugin whose name starts with no known format counts as a format of its own.
    """
    if column.format:
        return column
    name, route = _THIRD_PARTY.get(column.name, (current_name(column.name), ""))
    match = _NAME.fullmatch(name)
    format_, precision, runtime = match.groups("") if match else (name, "", "")
    title, usual_runtime = _FORMATS.get(format_, (format_, ""))
    is_usual = not runtime or runtime[0].isdigit()  # A number is a release of the usual runtime.
    runtime_title = f"{usual_runtime} {runtime}" if is_usual else _RUNTIMES.get(runtime, runtime)
    return replace(
        column,
        format=format_,
        precision=precision,
        runtime=runtime,
        format_title=title,
        runtime_title=runtime_title.strip(),
        route=route,
        searchable=format_ in ("onnx", "litert") and precision in ("int8", "int4"),
    )
