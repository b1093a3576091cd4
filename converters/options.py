"""Settings that a converter offers to `--converter_option`."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, cast, overload

T = TypeVar("T")

_NUMBERS: dict[type, Any] = {bool: bool, int: numbers.Integral, float: numbers.Real}
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False, "yes": True, "no": False}


@dataclass(frozen=True)
class Option(Generic[T]):
    """A setting, declared as a class attribute and read as an instance attribute.

    Example:
        class MyRuntime(jaxcross.Converter):
            opset = jaxcross.Option(18, "The ONNX operator set.")

            def convert(self, program, artifact_dir):
                export(program.fn, opset=self.opset)
    """

    default: T
    help: str
    choices: Sequence[T] = ()
    lossy: Sequence[T] = ()  # The values that make an exact column a lossy one.
    read: Callable[[str], T] | None = None  # Makes the value, such as what a file holds.

    @overload
    def __get__(self, instance: None, owner: type) -> Option[T]: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: object, owner: type) -> Option[T] | T:
        return self if instance is None else self.default

    def accept(self, value: object) -> T:
        """Checks a value from Python, or parses one that is text. Raises as `parse` does."""
        kind = type(self.default)
        if not self.read and kind in _NUMBERS and isinstance(value, _NUMBERS[kind]):
            number: T = cast("Any", kind)(value)
            is_allowed = number in self.choices if self.choices else math.isfinite(value)
            if is_allowed and isinstance(value, bool) == (kind is bool):
                return number
        # The option reads text, such as a path or a list of names, or it will refuse this value.
        return self.parse(
            ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        )

    def parse(self, text: str) -> T:
        """Reads a value of the default's type, or raises a ValueError that says what is allowed."""
        text = text.strip()
        if self.read:
            return self.read(text)
        if self.choices:
            for choice in self.choices:
                if str(choice).lower() == text.lower():
                    return choice
            raise ValueError(f"choose from {', '.join(map(str, self.choices))}")
        if isinstance(self.default, bool):
            if text.lower() not in _BOOLEANS:
                raise ValueError("give true or false")
            return cast("T", _BOOLEANS[text.lower()])
        try:
            value: T = cast("Any", type(self.default))(text)
        except ValueError:
            kind = "a whole number" if isinstance(self.default, int) else "a number"
            raise ValueError(f"give {kind}") from None
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError("give a finite number")
        return value


@dataclass(frozen=True)
class ColumnOption(Option[T]):
    """An option that a format, a precision or a runtime offers.

    Attributes:
        name: The option's key in `--converter_option`.
        min_snr_db: The floor by which a cell is judged when one of the `lossy` values is chosen.
    """

    name: str = field(kw_only=True)
    min_snr_db: float | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class OptionValues:
    """The values of one column's options. Read one as `values[OPSET]`.

    Attributes:
        offered: The column's options, by name.
        chosen: The values that the user gave, by name.
    """

    offered: Mapping[str, ColumnOption[Any]]
    chosen: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if unknown := sorted(self.chosen.keys() - self.offered.keys()):
            raise ValueError(f"The column has no option {', '.join(unknown)}.")

    def __getitem__(self, option: ColumnOption[T]) -> T:
        """Returns the chosen value, or else the column's default, or else the option's own."""
        default = self.offered.get(option.name, option).default
        return cast("T", self.chosen.get(option.name, default))
