"""The conditions on a package's input sizes, as Python and JavaScript expressions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import jax

from jaxcross.converters.ir.conditions import shape_conditions, window_conditions
from jaxcross.converters.ir.graph import Shape
from jaxcross.converters.ir.sizes import Sizes
from jaxcross.converters.program import Program

# A divisor of 0 cannot come about, as the checks that each symbol is at least 1 come first.
_PYTHON = {
    "add": "({0} + {1})",
    "mul": "({0} * {1})",
    "floordiv": "({0} // {1})",
    "mod": "({0} % {1})",
    "max": "max({0}, {1})",
    "min": "min({0}, {1})",
}
_JAVASCRIPT = _PYTHON | {
    "floordiv": "Math.floor({0} / {1})",
    "mod": "((({0} % {1}) + {1}) % {1})",
    "max": "Math.max({0}, {1})",
    "min": "Math.min({0}, {1})",
}


@dataclass(frozen=True)
class SizeCheck:
    """A condition, as an expression in `shapes`, the list of the inputs' shapes."""

    python: str
    javascript: str
    message: str


class _Code(Sizes[str]):
    def __init__(self, shapes: Sequence[Shape], spellings: dict[str, str]) -> None:
        super().__init__(shapes)
        self._spellings = spellings

    def number(self, value: int) -> str:
        return str(value)

    def measure(self, index: int, axis: int) -> str:
        return f"shapes[{index}][{axis}]"

    def combine(self, operation: str, left: str, right: str) -> str:
        return self._spellings[operation].format(left, right)


def size_checks(program: Program) -> list[SizeCheck]:
    """The conditions that a program's symbolic shapes, constraints and windows put on sizes."""
    if not program.is_symbolic:
        return []
    shapes = [spec.shape for spec in program.input_specs]
    windows = window_conditions(jax.make_jaxpr(program.fn)(*program.input_specs))
    python, javascript = _Code(shapes, _PYTHON), _Code(shapes, _JAVASCRIPT)
    return [
        SizeCheck(
            (" == " if each.is_equality else " >= ").join(each.sides(python)),
            (" === " if each.is_equality else " >= ").join(each.sides(javascript)),
            each.message,
        )
        for each in (*shape_conditions(shapes, program.input_paths), *windows)
    ]
