"""What a converter's name says of its format, precision and runtime, and the order that gives."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from jaxcross.reports import matrix
from jaxcross.reports.results import Results

# Each format's title, and its usual runtime.
_FORMATS = {
    "onnx": ("ONNX", "ONNX Runtime"),
    "litert": ("LiteRT", "LiteRT"),
    "tfjs": ("TF.js", "TF.js in Node"),
    "tensorflow": ("TensorFlow", "TensorFlow"),
    "openvino": ("OpenVINO", "OpenVINO"),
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
# The names that are not FORMAT[+PRECISION][@RUNTIME]: what each would be called, and the other
# project's converter that writes its file.
_OLDER = {
    "jax2tf_xla": ("tensorflow", "jax2tf"),
    "jax2tf_noxla": ("tensorflow", ""),
    "jax2tfjs": ("tfjs", ""),
    "jax2tflite": ("litert", "TFLiteConverter"),
    "jax2tflite+flex": ("litert", "TFLiteConverter"),
    "jax2tflite_noxla": ("litert", ""),
    "jax2tflite_fp16": ("litert+fp16", ""),
    "jax2tflite_int8": ("litert+int8", ""),
    "jax2onnx": ("onnx", "jax2onnx"),
    "jax2onnx_noxla": ("onnx", ""),
}
_NAME = re.compile(r"([^+@]+)(?:\+([^+@]+))?(?:@([^+@]+))?")
_PRECISIONS = ("", "fp16", "int8", "int4")


@dataclass(frozen=True)
class Column:
    """A converter. A plugin whose name starts with no format of ours is a format of its own.

    Attributes:
        format: As in a column's name, such as `onnx`. So are `precision` and `runtime`.
        route: The other project's converter that writes the file, if ours does not.
    """

    name: str
    format: str
    precision: str = ""
    runtime: str = ""
    route: str = ""
    lossy: bool = False

    @property
    def format_title(self) -> str:
        """Such as `ONNX`."""
        return _FORMATS.get(self.format, (self.format,))[0]

    @property
    def runtime_title(self) -> str:
        """Such as `WebGPU` or `ONNX Runtime 1.17.3`. Empty for a plugin that names none."""
        usual = _FORMATS.get(self.format, ("", ""))[1]
        if not self.runtime or self.runtime[0].isdigit():
            return f"{usual} {self.runtime}".strip()
        return _RUNTIMES.get(self.runtime, self.runtime)

    @property
    def coarseness(self) -> int:
        """0 for the model's own precision, and more for fewer bits."""
        known = self.precision in _PRECISIONS
        return _PRECISIONS.index(self.precision) if known else len(_PRECISIONS)


def parse(name: str) -> Column:
    """The column of that name."""
    spelled, route = _OLDER.get(name, (name, ""))
    if match := _NAME.fullmatch(spelled):
        return Column(name, match[1], match[2] or "", match[3] or "", route)
    return Column(name, name)


def by_format(results: Results) -> dict[str, list[Column]]:
    """The columns under each format's title: by precision, and the usual runtime first."""
    found = (replace(parse(each.name), lossy=each.lossy) for each in results.converters)
    return {
        title: sorted(alike, key=lambda column: (column.coarseness, bool(column.runtime)))
        for title, alike in matrix.group(found, lambda column: column.format_title).items()
    }


def by_name(results: Results) -> dict[str, Column]:
    """The columns, in the order of `by_format`."""
    return {column.name: column for alike in by_format(results).values() for column in alike}
