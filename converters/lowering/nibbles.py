"""Stores weights of four bits or fewer two to a byte, and unpacks them with plain arithmetic."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from jaxcross.converters.ir.graph import FLOAT32, INT32, Op, Type, Value
from jaxcross.converters.lowering import folding
from jaxcross.converters.lowering.graph_builder import GraphBuilder


def fit(weights: Value) -> bool:
    """Whether a constant is of integers that fit half a byte, and large enough to be packed."""
    return folding.are_levels(weights) and ml_dtypes.iinfo(weights.dtype).bits <= 4


def unpacked(builder: GraphBuilder, weights: Value) -> Value:
    """The weights as int32, computed from bytes. Runtimes fold or vectorise these float ops."""
    lowest, size = int(ml_dtypes.iinfo(weights.dtype).min), weights.size
    levels = (np.asarray(weights.const).astype(np.int8).ravel() - lowest).view(np.uint8)
    first, second = np.pad(levels, (0, size % 2)).reshape(2, -1)
    pairs = builder.intern(Value(Type.of(first), const=first << 4 | second))
    (both,) = builder.shared(Op("cast", (Type(pairs.shape, FLOAT32),)), [pairs])
    high = builder.each("floor", builder.each("mul", both, 1 / 16))
    low = builder.each("sub", both, builder.each("mul", high, 16))
    flat = builder.call("concatenate", Type((2 * pairs.size,), FLOAT32), high, low, dimension=0)
    floats = builder.reshape(builder.slice(flat, 0, 0, size), weights.shape)
    floats = builder.each("sub", floats, -lowest)
    return builder.call("cast", Type(weights.shape, INT32), floats, exact=True)
