"""What a package checks before each call, as expressions in Python, JavaScript and C++."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import jax

from jaxcross.converters.ir.conditions import Condition, shape_conditions, window_conditions
from jaxcross.converters.ir.graph import Shape
from jaxcross.converters.ir.sizes import Sizes
from jaxcross.converters.program import Program
from jaxcross.harness.packaging.cache_limits import CacheLimit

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
_CPP = _JAVASCRIPT | {
    "floordiv": "std::int64_t(std::floor(double({0}) / {1}))",
    "max": "std::max<std::int64_t>({0}, {1})",
    "min": "std::min<std::int64_t>({0}, {1})",
}
_LANGUAGES = _PYTHON, _JAVASCRIPT, _CPP


@dataclass(frozen=True)
class CallCheck:
    """A condition, as an expression in `shapes` and `position`.

    `shapes` lists the inputs' shapes. `position(argument, element)` reads a `CacheLimit`'s.

    Attributes:
        text: The condition in words, for the README.
        message: The error of a call that breaks the condition.
    """

    python: str
    javascript: str
    cpp: str
    text: str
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


def call_checks(
    program: Program, names: Sequence[str] = (), limits: Sequence[CacheLimit] = ()
) -> list[CallCheck]:
    """The conditions that symbolic shapes, constraints and windows put on sizes, and then `limits`.

    Args:
        names: What messages call the program's inputs. By default, their paths.
    """
    shapes, names = [spec.shape for spec in program.input_specs], names or program.input_paths
    languages = [_Code(shapes, spellings) for spellings in _LANGUAGES]
    conditions: list[Condition] = []
    if program.is_symbolic:
        conditions += shape_conditions(shapes, names)
        conditions += window_conditions(jax.make_jaxpr(program.fn)(*program.input_specs))
    checks = []
    for each in conditions:
        relation = " == " if each.is_equality else " >= "
        python, javascript, cpp = (relation.join(each.sides(code)) for code in languages)
        checks.append(CallCheck(python, javascript, cpp, each.text, each.message))
    for limit in limits:
        position = f"position({limit.argument}, {limit.element}) <= "
        python, javascript, cpp = (position + code.size(limit.highest) for code in languages)
        text = f"{names[limit.argument]} + {limit.length - limit.highest} <= {limit.length}"
        message = (
            f"The call would write past the end of a cache of {limit.length}: expected {text}. "
            "Reset the session, or convert the model with a longer cache"
        )
        checks.append(CallCheck(python, javascript, cpp, text, message))
    return checks
