"""The built-in examples. This index names them without importing JAX."""

from jaxcross.harness.models.example import Example

EXAMPLES: tuple[Example, ...] = ()
