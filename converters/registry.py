"""The converters that a name can stand for: jaxcross's own, other projects' and users' plugins."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from jaxcross.converters.base import Converter
from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.converters.columns.names import listed_columns, parse_column
from jaxcross.converters.columns.third_party import (
    iree,
    jax2onnx,
    jax2tf,
    jax2tflite,
    stablehlo,
    tensorflowjs,
)

_THIRD_PARTY: dict[str, type[Converter]] = {
    "jax2tf_xla": jax2tf.Jax2TfXla,
    "jax2tflite": jax2tflite.Jax2Tflite,
    "jax2tflite+flex": jax2tflite.Jax2TfliteFlex,
    "jax2onnx": jax2onnx.Jax2Onnx,
    "iree": iree.Iree,
    "stablehlo": stablehlo.StableHlo,
    "tensorflowjs": tensorflowjs.TensorflowJs,
}
# Of jaxcross's own columns, these run when `--converters` is not given.
DEFAULT_COLUMNS = ("onnx", "onnx@openvino", "litert", "tfjs", "tensorflow")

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


def built_in_names() -> list[str]:
    """Returns the built-in converters that `jaxcross list` shows, the default ones first."""
    own = (column.name for column in listed_columns())
    return list(dict.fromkeys((*DEFAULT_COLUMNS, *_THIRD_PARTY, *own)))


def converter_names() -> list[str]:
    """Returns every listed converter of this process, the built-in ones first."""
    return [*(name for name in built_in_names() if name not in _added), *_added]


def plugins() -> dict[str, type[Converter]]:
    """Returns the classes that have been registered with `converter`, by name."""
    return dict(_added)


def is_built_in(name: str) -> bool:
    """Whether the name stands for a built-in converter in this process."""
    return name not in _added and (name in _THIRD_PARTY or parse_column(name) is not None)


def is_free(name: str) -> bool:
    """Whether a plugin can take this name. It may take that of one of jaxcross's own columns."""
    return name not in _THIRD_PARTY and name not in _added


def converter_class(name: str) -> type[Converter] | None:
    """Returns the class of a plugin or of another project's converter. A `Column` has none."""
    return _added.get(name) or _THIRD_PARTY.get(name)


def new_converter(name: str, options: Mapping[str, Any] | None = None) -> Converter:
    """Returns a new converter for any name, with these values for its options."""
    if cls := converter_class(name):
        instance = cls()
        for key, value in (options or {}).items():
            object.__setattr__(instance, key, value)  # A plugin may be a frozen dataclass.
        return instance
    if column := parse_column(name):
        return ColumnConverter(column, options)
    raise KeyError(name)
