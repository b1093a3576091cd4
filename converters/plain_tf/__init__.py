"""JAX programs as ordinary TensorFlow ops. Importing this imports JAX and TensorFlow."""

from jaxcross.converters.exporters.tensorflow.convert import lower, to_tensorflow
from jaxcross.converters.exporters.tensorflow.targets import carrier_dtype, from_carrier, to_carrier
from jaxcross.converters.lowering.errors import UnsupportedError

__all__ = [
    "UnsupportedError",
    "carrier_dtype",
    "from_carrier",
    "lower",
    "to_carrier",
    "to_tensorflow",
]
