"""The registry of converters: the built-in ones, and those that users add."""

from __future__ import annotations

import inspect
import pkgutil
import re
from collections.abc import Callable
from typing import TypeVar

from jaxcross.converters.base import Converter

# Column name: `module:Class` in `columns/`. The order is that of the default columns.
_FIXED = {
    "jax2tf_xla": "tensorflow:Jax2TfXla",
    "jax2tf_noxla": "tensorflow:Jax2TfNoXla",
    "jax2tfjs": "tfjs:Jax2Tfjs",
    "jax2tflite": "jax2tflite:Jax2Tflite",
    "jax2tflite+flex": "jax2tflite:Jax2TfliteFlex",
    "jax2tflite_noxla": "litert:Jax2TfliteNoXla",
    "jax2onnx": "jax2onnx:Jax2Onnx",
    "jax2onnx_noxla": "onnx:Jax2OnnxNoXla",
    "openvino": "onnx:OpenVino",
    "iree": "iree:Iree",
    "stablehlo": "stablehlo:StableHlo",
    "jax2tflite_fp16": "litert:Jax2TfliteFp16",
    "jax2tflite_int8": "litert:Jax2TfliteInt8",
}
# FORMAT[+PRECISION][@RUNTIME]. A plugin may have one of these names, and then has it alone.
BY_FORMAT = {
    "onnx": "onnx:Onnx",
    "onnx@openvino": "onnx:OnnxInOpenVino",
    "litert": "litert:LiteRt",
    "litert+fp16": "litert:LiteRtFp16",
    "litert+int8": "litert:LiteRtInt8",
    "tfjs": "tfjs:Tfjs",
    "tensorflow": "tensorflow:TensorFlow",
}
BUILT_IN = _FIXED | BY_FORMAT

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
        if not is_free(name):
            owner = _added[name].__qualname__ if name in _added else "a built-in converter"
            raise ValueError(f"The converter name {name!r} is taken by {owner}. Choose another.")
        _added[name] = cls
        return cls

    return register


def converter_names() -> list[str]:
    """Every converter registered in this process, the built-in ones first."""
    return [*filter(is_built_in, BUILT_IN), *_added]


def is_built_in(name: str) -> bool:
    """Whether the name stands for a built-in column in this process."""
    return name in BUILT_IN and name not in _added


def is_free(name: str) -> bool:
    """Whether a plugin can be registered under this name."""
    return name not in _FIXED and name not in _added


def converter_class(name: str) -> type[Converter]:
    """The class registered as `name`."""
    return _added[name] if name in _added else built_in_class(name)


def built_in_class(name: str) -> type[Converter]:
    """The class of a built-in column."""
    cls: type[Converter] = pkgutil.resolve_name(f"jaxcross.converters.columns.{BUILT_IN[name]}")
    return cls
