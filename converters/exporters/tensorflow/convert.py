"""Turns a JAX function into a function of TensorFlow tensors, with JAX's gradient."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import tensorflow as tf

from jaxcross.converters.exporters.tensorflow.call import Tensor
from jaxcross.converters.exporters.tensorflow.emit import emit
from jaxcross.converters.exporters.tensorflow.target import PIPELINE
from jaxcross.converters.ir.conditions import shape_conditions, window_conditions
from jaxcross.converters.ir.graph import is_key
from jaxcross.converters.ir.shape_specs import (
    check_constraints,
    spec_per_leaf,
    symbols_of,
    with_unknowns_named,
)
from jaxcross.converters.jax_compat import as_function, spec
from jaxcross.converters.passes.pipeline import compile_jaxpr


def lower(
    fn: Callable[..., Sequence[Any]], input_specs: Sequence[jax.ShapeDtypeStruct]
) -> Callable[..., list[Any]]:
    """Lowers `fn(*arrays) -> arrays` to ordinary TensorFlow ops.

    Args:
        fn: A JAX function of flat arrays. The arrays that it closes over become constants.
        input_specs: The shape and dtype of each input. Dimensions may be symbolic.

    Returns:
        A function from tensors or variables to a list of tensors, to call in a `tf.function`.

    Raises:
        UnsupportedError: Some primitives cannot be lowered exactly. It lists them all.
    """
    return _lower_jaxpr(jax.make_jaxpr(lambda *xs: list(fn(*xs)))(*input_specs))


def _lower_jaxpr(jaxpr: Any) -> Callable[..., list[Any]]:
    block = compile_jaxpr(jaxpr, PIPELINE).block
    conditions = [*shape_conditions([x.shape for x in block.params]), *window_conditions(jaxpr)]
    return lambda *tensors: emit(block, tensors, conditions)


def convert(
    fn: Callable[..., Any],
    polymorphic_shapes: Any,
    polymorphic_constraints: Sequence[str],
    with_gradient: bool,
) -> Callable[..., Any]:
    """Implements `to_tensorflow`. The function is traced and lowered once for each signature."""
    scope = jax.export.SymbolicScope(tuple(polymorphic_constraints))
    traces: dict[Hashable, _Trace] = {}

    def converted(*args: Any, **kwargs: Any) -> Any:
        tree: Any
        leaves, tree = jax.tree.flatten(_unwrapped((args, kwargs)))
        shapes = _per_leaf(polymorphic_shapes, *tree.unflatten(range(len(leaves))))
        shapes = with_unknowns_named(shapes)
        check_constraints(polymorphic_constraints, [symbols_of(shapes)])
        inputs = [_input(x, shape, scope) for x, shape in zip(leaves, shapes, strict=True)]
        key = (tree, tuple(described for described, _ in inputs))
        if key not in traces:
            traces[key] = _trace(fn, tree, key[1])
        trace, tensors = traces[key], [tensor for _, tensor in inputs]
        if with_gradient:
            return trace.tree.unflatten(trace.differentiable(tensors))
        return trace.tree.unflatten([tf.stop_gradient(y) for y in trace.forward(*tensors)])

    converted.__name__ = getattr(fn, "__name__", type(fn).__name__).strip("<>")
    converted.__doc__ = fn.__doc__
    # AutoGraph must not rewrite the user's JAX code, or ours.
    unconverted: Callable[..., Any] = tf.autograph.experimental.do_not_convert(converted)
    return unconverted


@dataclass(frozen=True)
class _Input:
    """A leaf of the arguments, as JAX is to see it."""

    spec: jax.ShapeDtypeStruct
    key_kind: Any = None


@dataclass
class _Trace:
    """The function, traced and lowered for one signature."""

    jaxpr: Any
    tree: Any
    forward: Callable[..., list[Tensor]]
    _backward: Callable[..., list[Tensor]] | None = field(default=None, init=False)

    def differentiable(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Runs forward, and tells TensorFlow to take the gradient from JAX."""
        sources, sinks = _inexact(self.jaxpr.in_avals), _inexact(self.jaxpr.out_avals)
        if not sources or not sinks:
            return self.forward(*tensors)

        def run(*xs: Tensor) -> tuple[list[Tensor], Callable[..., list[Tensor]]]:
            ys = self.forward(*xs)

            def gradient(*dys: Tensor) -> list[Tensor]:
                given = [tf.zeros_like(ys[i]) if dys[i] is None else dys[i] for i in sinks]
                dense = map(tf.convert_to_tensor, given)
                found = dict(zip(sources, self._gradient()(*xs, *dense), strict=True))
                return [found.get(index) for index in range(len(xs))]

            return ys, gradient

        return list(tf.custom_gradient(run)(*tensors))

    def _gradient(self) -> Callable[..., list[Tensor]]:
        ins, outs = self.jaxpr.in_avals, self.jaxpr.out_avals
        sources, sinks = _inexact(ins), _inexact(outs)

        def pull_back(*arrays: jax.Array) -> list[jax.Array]:
            def varied(*moving: jax.Array) -> list[jax.Array]:
                xs = dict(enumerate(arrays[: len(ins)])) | dict(zip(sources, moving, strict=True))
                ys = as_function(self.jaxpr)(*xs.values())
                return [ys[index] for index in sinks]

            # TensorFlow's complex gradients are the conjugates of JAX's.
            _, vjp = jax.vjp(varied, *(arrays[index] for index in sources))
            return [dx.conj() for dx in vjp([dy.conj() for dy in arrays[len(ins) :]])]

        if self._backward is None:
            avals = [*ins, *(outs[index] for index in sinks)]
            specs = [spec(aval.shape, aval.dtype) for aval in avals]
            try:
                self._backward = lower(pull_back, specs)
            except (NotImplementedError, TypeError, ValueError) as error:
                if tf.executing_eagerly():
                    raise
                # Saving a model traces its gradient, which must not fail until it is used.
                return functools.partial(_failing_gradient, str(error), sources)
        return self._backward


def _failing_gradient(reason: str, sources: Sequence[int], *tensors: Tensor) -> list[Tensor]:
    failure = tf.debugging.Assert(False, [f"This function has no gradient. {reason}"])
    with tf.control_dependencies([failure]):
        return [tf.identity(tensors[index]) for index in sources]


def _inexact(avals: Sequence[Any]) -> list[int]:
    return [i for i, aval in enumerate(avals) if jax.numpy.issubdtype(aval.dtype, np.inexact)]


def _trace(fn: Callable[..., Any], tree: Any, inputs: Sequence[_Input]) -> _Trace:
    def flat(*arrays: jax.Array) -> Any:
        args, kwargs = tree.unflatten(
            x if leaf.key_kind is None else jax.random.wrap_key_data(x, impl=leaf.key_kind)
            for x, leaf in zip(arrays, inputs, strict=True)
        )
        return jax.tree.map(
            lambda y: jax.random.key_data(y) if is_key(jax.typeof(y).dtype) else y,
            fn(*args, **kwargs),
        )

    jaxpr, shapes = jax.make_jaxpr(flat, return_shape=True)(*(leaf.spec for leaf in inputs))
    return _Trace(jaxpr, jax.tree.structure(shapes), _lower_jaxpr(jaxpr))


def _unwrapped(tree: Any) -> Any:
    """Undoes the wrapping of lists, tuples and dicts that are attributes of a `tf.Module`."""

    def unwrap(leaf: Any) -> Any:
        if isinstance(leaf, dict):
            return _unwrapped(dict(leaf))
        if isinstance(leaf, tuple) and hasattr(leaf, "__wrapped__"):
            return _unwrapped(leaf.__wrapped__)
        return _unwrapped(list(leaf)) if isinstance(leaf, list) else leaf

    return jax.tree.map(unwrap, tree)


def _per_leaf(shapes: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str | None]:
    try:
        return [*spec_per_leaf(shapes, args), *spec_per_leaf(None, kwargs)]
    except ValueError as error:
        raise ValueError(
            f"polymorphic_shapes={shapes!r} does not match the {len(args)} positional arguments. "
            "Give a shape spec, None or a pytree of those for each."
        ) from error


def _input(leaf: Any, shape: str | None, scope: Any) -> tuple[_Input, Tensor]:
    key_kind, weak = None, type(leaf) in (int, float, complex)
    if isinstance(leaf, jax.Array) and is_key(leaf.dtype):
        key_kind, leaf = jax.random.key_impl(leaf), jax.random.key_data(leaf)
    if tf.is_tensor(leaf):
        tensor = tf.convert_to_tensor(leaf)
        dtype = jax.dtypes.canonicalize_dtype(tensor.dtype.as_numpy_dtype)
        tensor = tf.cast(tensor, tf.as_dtype(dtype))
    else:
        array = np.asarray(leaf)
        dtype = jax.dtypes.canonicalize_dtype(array.dtype)
        tensor = tf.constant(array.astype(dtype))
    if tensor.shape.rank is None or (shape is None and not tensor.shape.is_fully_defined()):
        raise ValueError(
            f"An argument has the shape {tensor.shape}. Give its rank in the input signature, "
            'and name its unknown dimensions in polymorphic_shapes, such as "(b, ...)".'
        )
    dims = jax.export.symbolic_shape(shape, scope=scope, like=tensor.shape.as_list())
    return _Input(spec(dims, dtype, weak_type=weak), key_kind), tensor
