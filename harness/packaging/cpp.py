"""The files of a CMake library: `templates/package/cpp/` around a model's ONNX graphs."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jaxcross.converters.loaders import onnxruntime
from jaxcross.converters.loaders.layout import Layout
from jaxcross.converters.runtimes import onnx_files
from jaxcross.converters.runtimes.hosts.host import PythonLoader
from jaxcross.harness.packaging.entries import entries
from jaxcross.harness.packaging.rendering import TEMPLATES, render
from jaxcross.harness.packaging.spec import PackageSpec
from jaxcross.harness.packaging.trees import CPP

_FLOATS = {"float32": "float", "float64": "double"}
_STAND_INS = {"bool": "uint8", "float16": "uint16"}


def refusal(template: object) -> str | None:
    """Why a cell that was checked with this loader has no C++ package, if it has none."""
    if not isinstance(template, PythonLoader) or template.module is not onnxruntime:
        return "a C++ package is for a column that ONNX Runtime checked, such as onnx or onnx+int8."
    if template.settings.numbered or template.settings.provider_options:
        return "a C++ package cannot open the file as this column did. Use onnx or onnx+int8."
    return None


def files(spec: PackageSpec, variables: Mapping[str, object]) -> dict[str, bytes]:
    """The package's files, by their paths in it."""
    assert isinstance(spec.template, PythonLoader)
    layout = Layout.read(spec.artifact)
    # The library reads no JSON, so each leaf's initial bytes get a file.
    leaves = [(f"state/{n}.bin", leaf, leaf.array().nbytes) for n, leaf in enumerate(layout.state)]
    about_model = {
        "entries": entries(spec, CPP),
        "class_name": "Session" if spec.has_state else "Model",
        "layouts": layout.entries,
        "graph_files": layout.files(onnxruntime.MODEL_FILE, "{}.onnx"),
        "leaves": leaves,
        "provider": spec.template.settings.provider or "CPU",
        "oldest_runtime": onnx_files.oldest_runtime(onnx_files.graphs_in(spec.artifact)),
    }
    rendered = render(TEMPLATES / "cpp", {**variables, **about_model}, _FILTERS)
    rendered[f"include/{variables['module']}.h"] = rendered.pop("include/module.h")
    return rendered | {f"model/{file}": base64.b64decode(x.initial) for file, x, _ in leaves}


def _onnx_type(dtype: str) -> str:
    return f"ONNX_TENSOR_ELEMENT_DATA_TYPE_{_FLOATS.get(dtype, dtype).upper()}"


def _braced(sizes: Iterable[int | str]) -> str:
    """A list in braces, with -1 for a symbolic size."""
    return "{" + ", ".join("-1" if isinstance(x, str) else str(x) for x in sizes) + "}"


_FILTERS: dict[str, Callable[[Any], str]] = {
    "braced": _braced,
    "element_type": lambda dtype: _FLOATS.get(dtype, f"std::{_STAND_INS.get(dtype, dtype)}_t"),
    "onnx_type": _onnx_type,
    "string_literal": lambda text: json.dumps(text, ensure_ascii=False),
}
