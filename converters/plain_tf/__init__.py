"""Lowers JAX programs to ordinary TensorFlow ops, exactly or not at all.

Importing this package imports JAX and TensorFlow. docs/lowering.md describes the design.
"""

from jaxcross.converters.plain_tf.convert import to_tensorflow
from jaxcross.converters.plain_tf.errors import UnsupportedError
from jaxcross.converters.plain_tf.interface import carrier_dtype, from_carrier, to_carrier
from jaxcross.converters.plain_tf.lowering import lower

__all__ = [
    "UnsupportedError",
    "carrier_dtype",
    "from_carrier",
    "lower",
    "to_carrier",
    "to_tensorflow",
]
