"""`to_tfjs`: a JAX function as a TensorFlow.js model folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxcross.converters.folders import check_replaceable
from jaxcross.converters.ir.shape_specs import SYMBOL
from jaxcross.converters.jax_compat import solve_dimensions
from jaxcross.harness.api.export import export

_EXAMPLE_SIZE = 8  # Of each symbol in a `ShapeDtypeStruct`. The file does not depend on it.


def to_tfjs(
    fn: Callable[..., Any],
    inputs: Sequence[Any],
    output_dir: str | os.PathLike[str],
    polymorphic_shapes: Sequence[Any] | None = None,
    polymorphic_constraints: Sequence[str] = (),
) -> Path:
    """Writes `fn` as a graph model for `tf.loadGraphModel`, and returns the path of `model.json`.

    `to_tfjs` is `export(format="tfjs", check=False)`, but also takes shapes in place of arrays.
    Inputs are named after `fn`'s parameters and outputs after their place in its result, with
    dots for nesting: `batch.image`, `logits`. A result that is not a dict starts with `output`.

    Example:
        jaxcross.to_tfjs(lambda image: model.apply(variables, image), [images], "web/model",
                         polymorphic_shapes=["(b, ...)"])

    Args:
        fn: The JAX function. The arrays that it closes over become the model's weights.
        inputs: The function's arguments: pytrees of example arrays or of `jax.ShapeDtypeStruct`,
            whose sizes may be symbolic.
        output_dir: A new or empty folder, or one that jaxcross wrote before.
        polymorphic_shapes: A `jax.export` shape spec or None for each argument, or a pytree.
        polymorphic_constraints: Constraints on the symbolic dimensions, such as "b >= 2".

    Raises:
        UnsupportedError: Some primitives cannot be lowered exactly. It lists them all.
        FileExistsError: `output_dir` holds something else.
    """
    if not isinstance(inputs, list | tuple) or hasattr(inputs, "_fields"):
        raise TypeError("`inputs` must be a list of arguments. For one argument x, write [x].")
    shapes = [leaf.shape for leaf in jax.tree.leaves(inputs) if hasattr(leaf, "shape")]
    symbols, _, own_constraints = solve_dimensions(shapes)
    if symbols:
        given = None if polymorphic_shapes is None else list(polymorphic_shapes)
        specs = jax.export.symbolic_args_specs(jax.eval_shape(list, list(inputs)), given)
        polymorphic_shapes = jax.tree.map(lambda spec: str(spec.shape), list(specs))
        polymorphic_constraints = [*own_constraints, *polymorphic_constraints]
    arrays = jax.tree.map(_example, inputs)
    path = Path(output_dir).expanduser().resolve() / "model.json"
    check_replaceable(path.parent)
    export(fn, arrays, path, polymorphic_shapes, polymorphic_constraints, check=False)
    return path


def _example(leaf: Any) -> Any:
    """Returns zeros for a `ShapeDtypeStruct`, and any other leaf as it is."""
    if not isinstance(leaf, jax.ShapeDtypeStruct):
        return leaf
    shape = jax.export.symbolic_shape(SYMBOL.sub(str(_EXAMPLE_SIZE), str(leaf.shape)))
    dtype: Any = jax.dtypes.canonicalize_dtype(leaf.dtype, allow_extended_dtype=True)
    return jnp.zeros(shape, dtype)
