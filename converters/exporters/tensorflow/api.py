"""`to_tensorflow`. Importing this module does not need TensorFlow, and calling it does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jaxcross.converters.backends import TENSORFLOW


def to_tensorflow(
    fn: Callable[..., Any],
    polymorphic_shapes: Any = None,
    polymorphic_constraints: Sequence[str] = (),
    *,
    with_gradient: bool = True,
    enable_xla: bool = False,
) -> Callable[..., Any]:
    """Turns a JAX function into one made of ordinary TensorFlow ops.

    A stand-in for `jax2tf.convert(fn, enable_xla=False)`. The result takes and returns pytrees,
    works eagerly and in a `tf.function`, and accepts `tf.Variable`s.

    Example:
        predict = jaxcross.to_tensorflow(model.apply, polymorphic_shapes=[None, "(b, ...)"])
        logits = predict(variables, tf.ones((8, 28, 28, 1)))

    Args:
        fn: The JAX function. The arrays that it closes over become constants.
        polymorphic_shapes: A `jax.export` shape spec or None for each positional argument, or
            a pytree of those. Keyword arguments have static shapes.
        polymorphic_constraints: Constraints on the symbolic dimensions, such as "b >= 2".
        with_gradient: Whether TensorFlow can differentiate the result. The gradient is JAX's,
            lowered when first needed. If false, the gradient is None.
        enable_xla: Must be false. It is here so that a call of `jax2tf.convert` needs no edit.

    Raises:
        UnavailableError: TensorFlow is not installed.
        UnsupportedError: At the first call, if some primitives cannot be lowered exactly.
    """
    if enable_xla:
        raise ValueError("to_tensorflow never uses XLA. For enable_xla=True, use jax2tf.convert.")
    TENSORFLOW.load()
    from jaxcross.converters.exporters.tensorflow.convert import convert

    return convert(fn, polymorphic_shapes, polymorphic_constraints, with_gradient)
