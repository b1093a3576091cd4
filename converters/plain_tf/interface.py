"""How arrays cross the boundary of a lowered function when the target lacks their dtype."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from jaxcross.converters.plain_tf import carriers
from jaxcross.converters.plain_tf.graph.ir import Op, Type, Value, is_key
from jaxcross.converters.plain_tf.targets import target_named

if TYPE_CHECKING:
    from jaxcross.converters.plain_tf.graph.builder import Builder


def carrier_dtype(target: str, dtype: DTypeLike) -> np.dtype[Any]:
    """The dtype in which a lowered function takes and returns arrays of `dtype`.

    Narrow integers and floats keep their values, in int32 and float32. uint32 keeps its bits, in
    int32. A dtype that the target can neither hold nor carry is returned as it is, and refused
    by `lower`.
    """
    if is_key(dtype):
        raise TypeError("A typed random key has no tensor dtype. Pass jax.random.key_data(key).")
    chosen, whole = target_named(target), np.dtype(dtype)
    parts = carriers.part_types(chosen, Type((), whole))
    return whole if whole in chosen.interface or len(parts) != 1 else np.dtype(parts[0].dtype)


def to_carrier(target: str, array: ArrayLike) -> NDArray[Any]:
    """An array as a lowered function takes it."""
    data = np.asarray(array)
    return data.astype(carrier_dtype(target, data.dtype), copy=False)


def from_carrier(target: str, array: ArrayLike, dtype: DTypeLike) -> NDArray[Any]:
    """An array that a lowered function returned, as JAX's `dtype`.

    Raises:
        ValueError: The array is not a carrier of `dtype`, so a cast would hide an error.
    """
    data, whole, expected = np.asarray(array), np.dtype(dtype), carrier_dtype(target, dtype)
    if data.dtype != expected:
        raise ValueError(f"{target} carries {whole} as {expected}, but this array is {data.dtype}.")
    if expected == whole:
        return data
    with np.errstate(all="ignore"):
        restored = data.astype(whole)
    if not np.array_equal(restored.astype(expected), data, equal_nan=True):
        raise ValueError(f"This {expected} array holds values that are not {whole}.")
    return restored


def enter(builder: Builder, x: Value, whole: Type) -> Value:
    """An input, from the tensor that the caller passes."""
    parts = carriers.part_types(builder.target, whole)
    if not parts:
        return _checked(builder, x)
    if x.dtype == parts[0].dtype:
        return Value(whole, parts=(x,))
    if whole.dtype not in builder.target.interface:
        return builder.refuse(Op("", (whole,)), [], f"{whole.dtype} cannot be an input")[0]
    names = ("real", "imag") if len(parts) == 2 else ("cast",)
    nodes = [builder.add_node(Op(n, (t,)), [x])[0] for n, t in zip(names, parts, strict=True)]
    return Value(whole, parts=tuple(nodes))


def leave(builder: Builder, y: Value) -> Value:
    """An output, as the tensor that the caller gets."""
    dtype = carrier_dtype(builder.target.name, y.dtype)
    parts = carriers.parts(builder, y)
    if not parts:
        return _checked(builder, y)
    if parts[0].dtype == dtype:
        return parts[0]
    if len(parts) == 2 and not builder.target.has("complex", parts[0].dtype):
        reason = f"{y.dtype} cannot be an output: return its real and imaginary parts"
        return builder.refuse(Op("", (parts[0].type,)), parts, reason)[0]
    name = "complex" if len(parts) == 2 else "cast"
    return builder.add_node(Op(name, (Type(y.shape, dtype),)), parts)[0]


def _checked(builder: Builder, x: Value) -> Value:
    if builder.target.computes_in(x.dtype) or x.made_by("refused"):
        return x
    return builder.refuse(Op("", (x.type,)), [x], f"there is no {x.dtype}")[0]
