"""Kernels: the ops of the graph that are one TensorFlow op, or nearly.

A kernel may assume what its caller in `rules/kernel_calls.py` promises, such as indices in
bounds. Targets list the kernels that they have.
"""

from jaxcross.converters.plain_tf.kernels import arithmetic, arrays, layers
from jaxcross.converters.plain_tf.kernels.call import Call, Kernel, Tensor

KERNELS: dict[str, Kernel] = arithmetic.KERNELS | arrays.KERNELS | layers.KERNELS

__all__ = ["KERNELS", "Call", "Kernel", "Tensor"]
