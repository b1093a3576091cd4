"""The table of ops. Each is declared once: what it takes, its shape, and what it computes."""

from jaxcross.converters.ir.ops import arithmetic, arrays, caches, layers, quantised  # noqa: F401 (they declare)
from jaxcross.converters.ir.ops.declaring import OPS, Definition, InvalidError

# Ops that work element by element. An operand is a scalar, or has the result's rank.
ELEMENTWISE = frozenset(name for name, definition in OPS.items() if definition.elementwise)

__all__ = ["ELEMENTWISE", "OPS", "Definition", "InvalidError"]
