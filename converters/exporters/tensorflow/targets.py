"""The targets of `to_tensorflow`: TensorFlow ops that another project's converter can take on."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from jaxcross.converters.exporters.litert import target as litert
from jaxcross.converters.exporters.onnx import target as onnx
from jaxcross.converters.exporters.tensorflow import target as tensorflow
from jaxcross.converters.exporters.tfjs import target as tfjs
from jaxcross.converters.ir.graph import Type, is_key
from jaxcross.converters.lowering.interface import carrier_type
from jaxcross.converters.passes.pipeline import Pipeline
from jaxcross.converters.signature import restored

# Each with the ops that its format has, and that its converter does not reach from TensorFlow's.
_TARGETS = {
    "tensorflow": (tensorflow.PIPELINE, ()),
    "tfjs": (tfjs.PIPELINE, ()),
    "litert": (litert.PIPELINE, ("complex",)),
    "onnx": (onnx.pipeline(18), ("gelu", "layer_norm", "rms_norm")),
}


@functools.cache
def pipeline_named(name: str) -> Pipeline:
    """Finds a target."""
    if name not in _TARGETS:
        raise ValueError(f"There is no target {name!r}. Choose from: {', '.join(_TARGETS)}.")
    pipeline, unreached = _TARGETS[name]
    kernels = {op: kinds for op, kinds in pipeline.target.kernels.items() if op not in unreached}
    rank = min(pipeline.target.max_rank, tensorflow.TARGET.max_rank)
    return Pipeline(
        replace(pipeline.target, kernels=kernels, max_rank=rank, pairs=False), pipeline.mends
    )


def carrier_dtype(target: str, dtype: DTypeLike) -> np.dtype[Any]:
    """The dtype in which a lowered function takes and returns arrays of `dtype`.

    Narrow integers and floats keep their values, in int32 and float32. uint32 keeps its bits, in
    int32. A dtype that the target can neither hold nor carry is returned as it is, and refused
    by `lower`.
    """
    if is_key(dtype):
        raise TypeError("A typed random key has no tensor dtype. Pass jax.random.key_data(key).")
    carrier: np.dtype[Any] = carrier_type(
        pipeline_named(target).target, Type((), np.dtype(dtype))
    ).dtype
    return carrier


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
    return data if expected == whole else restored(data, whole)
