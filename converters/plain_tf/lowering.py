"""From a JAX function to a function of TensorFlow tensors."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxcross.converters import jax_compat
from jaxcross.converters.plain_tf import interface
from jaxcross.converters.plain_tf.emit import emit
from jaxcross.converters.plain_tf.errors import Refusal, UnsupportedError
from jaxcross.converters.plain_tf.graph.builder import Builder
from jaxcross.converters.plain_tf.graph.ir import Node, Type, Value, live_nodes
from jaxcross.converters.plain_tf.targets import target_named


def lower(
    fn: Callable[..., Sequence[Any]],
    input_specs: Sequence[jax.ShapeDtypeStruct],
    *,
    target: str = "tensorflow",
) -> Callable[..., list[Any]]:
    """Lowers `fn(*arrays) -> arrays` to ordinary TensorFlow ops.

    Args:
        fn: A JAX function of flat arrays. The arrays that it closes over become constants.
        input_specs: The shape and dtype of each input. Dimensions may be symbolic.
        target: Whose ops to keep to: "tensorflow", "tfjs", "litert" or "onnx".

    Returns:
        A function from tensors or variables to a list of tensors, to call in a `tf.function`.
        Both have the dtypes that `carrier_dtype` gives.

    Raises:
        UnsupportedError: Some primitives cannot be lowered exactly. It lists them all.
    """
    return lower_jaxpr(jax.make_jaxpr(lambda *xs: list(fn(*xs)))(*input_specs), target)


def lower_jaxpr(jaxpr: Any, target: str) -> Callable[..., list[Any]]:
    """As `lower`, for a function that is already traced."""
    builder = Builder(target_named(target))
    block = builder.block
    types = [Type.of(aval) for aval in jaxpr.in_avals]
    block.params = [Value(Type(t.shape, interface.carrier_dtype(target, t.dtype))) for t in types]
    inputs = [interface.enter(builder, x, t) for x, t in zip(block.params, types, strict=True)]
    body, constants = jax_compat.prepared(jaxpr)
    block.results = [interface.leave(builder, y) for y in builder.run(body, inputs, constants)]

    live = live_nodes(block.results)
    refused = [node for node in live if node.op.name == "refused"] + builder.refused_effects
    if refused:
        refusals = sorted(map(_refusal, refused), key=lambda r: (r.primitive, r.place, r.reason))
        raise UnsupportedError(target, refusals)
    chosen = builder.target
    return lambda *tensors: emit(chosen, block, live, tensors)


def _refusal(node: Node) -> Refusal:
    equations = node.source.equations
    frames = [frame for eq in reversed(equations) for frame in jax_compat.frames_outside_jax(eq)]
    # Those from here outwards belong to whoever asked for the lowering, not to the model.
    frames = list(itertools.takewhile(lambda frame: frame[0] != __file__, frames))
    # The line in a library such as Flax says less than the user's line that calls it.
    frames.sort(key=lambda frame: "site-packages" in frame[0])
    place = "{}:{} ({})".format(*frames[0]) if frames else "the edge of the model"
    name = equations[-1].primitive.name if equations else "an input or output"
    return Refusal(name, node.op["reason"], place)
