"""The table of ops. Each is declared once, with its dtypes, shape rule and NumPy definition."""

from jaxcross.converters.ir.ops import arithmetic, arrays, caches, layers, quantised, recurrent  # noqa: F401 (importing declares the ops)
from jaxcross.converters.ir.ops.declaring import OPS, Definition, InvalidError

# Ops that work element by element. An operand is a scalar, or has the result's rank.
ELEMENTWISE = frozenset(name for name, definition in OPS.items() if definition.elementwise)

__all__ = ["ELEMENTWISE", "OPS", "Definition", "InvalidError"]
