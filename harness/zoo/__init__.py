"""The built-in examples. This index names them without importing JAX."""

from jaxcross.harness.models.example import Example
from jaxcross.harness.zoo import linen, ops, pretrained, stateful

EXAMPLES: tuple[Example, ...] = (
    *linen.EXAMPLES,
    Example("nnx/convnext", f"{__name__}.convnext:build", [["(b, ...)"]]),
    *ops.EXAMPLES,
    *stateful.EXAMPLES,
    *pretrained.EXAMPLES,
)
