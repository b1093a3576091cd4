"""The registry of converters: the built-in ones, and those that users add."""

from __future__ import annotations

import inspect
import pkgutil
import re
from collections.abc import Callable
from typing import TypeVar

from jaxcross.converters.base import Converter

# Column name: `module:Class` under jaxcross.converters. The order is that of the default columns.
BUILT_IN = {
    "jax2tf_xla": "jax2tf_xla:Jax2TfXla",
    "jax2tf_noxla": "jax2tf_noxla:Jax2TfNoXla",
    "jax2tfjs": "tfjs.column:Jax2Tfjs",
    "jax2tflite": "jax2tflite:Jax2Tflite",
    "jax2tflite+flex": "jax2tflite:Jax2TfliteFlex",
    "jax2tflite_noxla": "jax2tflite:Jax2TfliteNoXla",
    "jax2onnx": "onnx.jax2onnx:Jax2Onnx",
    "jax2onnx_noxla": "onnx.jax2onnx_noxla:Jax2OnnxNoXla",
    "openvino": "onnx.openvino:OpenVino",
    "iree": "iree:Iree",
    "stablehlo": "stablehlo:StableHlo",
    "jax2tflite_fp16": "jax2tflite_lossy:Jax2TfliteFp16",
    "jax2tflite_int8": "jax2tflite_lossy:Jax2TfliteInt8",
}

_added: dict[str, type[Converter]] = {}

C = TypeVar("C", bound=type[Converter])


def converter(name: str) -> Callable[[C], C]:
    """Registers a subclass of `Converter` as the column `name`."""
    if not isinstance(name, str):
        raise TypeError('Give the converter a name: @jaxcross.converter("my_runtime").')
    if not re.fullmatch(r"[^\s,=]([^,=]*[^\s,=])?", name) or not name.isprintable():
        raise ValueError(
            f"{name!r} cannot name a converter. Use printable text with no comma, no equals sign "
            "and no space at either end."
        )

    def register(cls: C) -> C:
        if not (inspect.isclass(cls) and issubclass(cls, Converter)):
            raise TypeError(f"The converter {name!r} must be a subclass of jaxcross.Converter.")
        if inspect.isabstract(cls):
            raise TypeError(
                f"The converter {name!r} needs a convert(program, artifact_dir) method."
            )
        if name in BUILT_IN or name in _added:
            owner = _added[name].__qualname__ if name in _added else "a built-in converter"
            raise ValueError(f"The converter name {name!r} is taken by {owner}. Choose another.")
        _added[name] = cls
        return cls

    return register


def converter_names() -> list[str]:
    """Every converter registered in this process, the built-in ones first."""
    return [*BUILT_IN, *_added]


def converter_class(name: str) -> type[Converter]:
    """The class registered as `name`."""
    if name in _added:
        return _added[name]
    cls: type[Converter] = pkgutil.resolve_name(f"jaxcross.converters.{BUILT_IN[name]}")
    return cls
