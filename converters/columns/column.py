"""A column of jaxcross's own: a format, a precision and a runtime."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from jaxcross.converters.backends import JAX, Backend
from jaxcross.converters.columns.runtime import Runtime
from jaxcross.converters.exporters.format import Format
from jaxcross.converters.exporters.precisions import Precision
from jaxcross.converters.options import ColumnOption


@dataclass(frozen=True)
class Column:
    """The three parts of a name `FORMAT[+PRECISION][@RUNTIME]`.

    Attributes:
        precision: None for the model's own precision.
    """

    format: Format
    precision: Precision | None
    runtime: Runtime

    @property
    def name(self) -> str:
        """The column's name, such as `onnx+int8@wasm`."""
        return f"{self.stem}@{self.runtime.name}" if self.runtime.name else self.stem

    @property
    def stem(self) -> str:
        """The name without the runtime, such as `onnx+int8`. A recipe is made for a stem."""
        return f"{self.format.name}+{self.precision.name}" if self.precision else self.format.name

    @property
    def description(self) -> str:
        """The text that describes the column in the report."""
        route = (
            f"jaxcross's own lowering, written as {self.format.description} and run "
            f"{self.runtime.description}."
        )
        return f"{route} {self.precision.description}" if self.precision else route

    @property
    def options(self) -> dict[str, ColumnOption[Any]]:
        """The options of all three parts, by name."""
        of_precision = self.precision.options if self.precision else ()
        offered = (*self.format.options, *self.runtime.options, *of_precision)
        return {option.name: option for option in sorted(offered, key=lambda each: each.name)}

    @property
    def requires(self) -> list[Backend]:
        """The libraries that a worker imports before the column's first cell."""
        return list(dict.fromkeys((JAX, *self.format.requires, *self.runtime.requires)))
