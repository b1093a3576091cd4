"""The registry of converters: the built-in ones, and those that users add."""

from __future__ import annotations

import functools
import inspect
import pkgutil
import re
from collections.abc import Callable
from typing import Any, TypeVar

from jaxcross.converters.base import Converter

# Column name: `module:Class` in `columns/`.
_FIXED = {
    "jax2tf_xla": "tensorflow:Jax2TfXla",
    "jax2tflite": "jax2tflite:Jax2Tflite",
    "jax2tflite+flex": "jax2tflite:Jax2TfliteFlex",
    "jax2onnx": "jax2onnx:Jax2Onnx",
    "iree": "iree:Iree",
    "stablehlo": "stablehlo:StableHlo",
}
# FORMAT[+PRECISION][@RUNTIME]. A plugin may have one of these names, and then has it alone.
BY_FORMAT = {
    "onnx": "onnx:Onnx",
    "onnx+fp16": "onnx:OnnxFp16",
    "onnx+int8": "onnx:OnnxInt8",
    "onnx+int4": "onnx:OnnxInt4",
    "onnx@openvino": "onnx:OnnxInOpenVino",
    "litert": "litert:LiteRt",
    "litert+fp16": "litert:LiteRtFp16",
    "litert+int8": "litert:LiteRtInt8",
    "litert+int4": "litert:LiteRtInt4",
    "tfjs": "tfjs:Tfjs",
    "tfjs+fp16": "tfjs:TfjsFp16",
    "tfjs+int8": "tfjs:TfjsInt8",
    "tensorflow": "tensorflow:TensorFlow",
}
# These runtimes, and any release such as `onnx@1.17.3`, take each precision of their format.
_ELSEWHERE = {
    "onnx@wasm": "browser:OnnxWasm",
    "onnx@webgpu": "browser:OnnxWebGpu",
    "litert@wasm": "browser:LiteRtWasm",
    "litert@webgpu": "browser:LiteRtWebGpu",
    "litert@gpu": "side:LiteRtGpu",
    "tfjs@wasm": "browser:TfjsWasm",
    "tfjs@webgl": "browser:TfjsWebGl",
    "tfjs@webgpu": "browser:TfjsWebGpu",
}
_RELEASES = {"onnx": "side:OnnxInRelease", "litert": "side:LiteRtInRelease"}
BY_FORMAT |= _ELSEWHERE
DEFAULT = ("onnx", "onnx@openvino", "litert", "tfjs", "tensorflow", *_FIXED)
BUILT_IN = dict.fromkeys(DEFAULT, "") | _FIXED | BY_FORMAT
COMBINATIONS = (
    f"{', '.join(BY_FORMAT)}, and onnx and litert in a release of their runtime, such as "
    "onnx@1.17.3. Any of a format's precisions goes with any of its runtimes but openvino."
)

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
    return (name in BUILT_IN or is_composed(name)) and name not in _added


def is_composed(name: str) -> bool:
    """Whether it is a built-in column that is not listed, and is made when it is named."""
    return name not in BUILT_IN and _parts(name) is not None


def is_free(name: str) -> bool:
    """Whether a plugin can be registered under this name."""
    return name not in _FIXED and name not in _added


def converter_class(name: str) -> type[Converter]:
    """The class registered as `name`."""
    return _added[name] if name in _added else built_in_class(name)


@functools.cache
def built_in_class(name: str) -> type[Converter]:
    """The class of a built-in column."""
    if name in BUILT_IN:
        return _resolved(BUILT_IN[name])
    if (parts := _parts(name)) is None:
        raise KeyError(name)
    runtime, precise, version = parts
    base: Any = _resolved(runtime)
    own = {"__doc__": base.__doc__, "__module__": base.__module__}
    if version:
        release = tuple(map(int, version.split(".")))
        own |= {"release": release, **base.attributes(version, release)}
    if "+" not in precise:
        return type(name, (base,), own)
    own["__doc__"] = f"{inspect.cleandoc(base.__doc__)} Quantised as `{precise}`."
    lossy = [cls for cls in _resolved(BUILT_IN[precise]).__bases__ if hasattr(cls, "recipe")]
    return type(name, (base, *lossy), {**own, "shared_file": None})


def _resolved(place: str) -> type[Converter]:
    cls: type[Converter] = pkgutil.resolve_name(f"jaxcross.converters.columns.{place}")
    return cls


def _parts(name: str) -> tuple[str, str, str] | None:
    """Where its runtime's class is, its name without the runtime, and the release if it has one."""
    precise, _, runtime = name.partition("@")
    format_ = precise.partition("+")[0]
    if precise not in BY_FORMAT:
        return None
    if format_ in _RELEASES and re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,4}){1,2}", runtime):
        return _RELEASES[format_], precise, runtime
    place = _ELSEWHERE.get(f"{format_}@{runtime}")
    return (place, precise, "") if place else None
