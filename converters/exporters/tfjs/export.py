"""`to_tfjs`: a JAX function as a TensorFlow.js model folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxcross.converters.exporters.model import prepare
from jaxcross.converters.exporters.tfjs import write
from jaxcross.converters.exporters.tfjs.target import PIPELINE
from jaxcross.converters.folders import replacing
from jaxcross.converters.ir.shape_specs import (
    check_constraints,
    spec_per_leaf,
    symbols_of,
    with_unknowns_named,
)
from jaxcross.converters.program import Program
from jaxcross.converters.signature import Names, argument_names, parameter_names, result_names


def to_tfjs(
    fn: Callable[..., Any],
    inputs: Sequence[Any],
    output_dir: str | os.PathLike[str],
    polymorphic_shapes: Sequence[Any] | None = None,
    polymorphic_constraints: Sequence[str] = (),
) -> Path:
    """Writes `fn` as a graph model for `tf.loadGraphModel`, and returns the path of `model.json`.

    Inputs are named after `fn`'s parameters and outputs after their place in its result, with
    dots for nesting: `batch.image`, `logits`. A result that is not a dict starts with `output`.

    Example:
        jaxcross.to_tfjs(lambda image: model.apply(variables, image), [images], "web/model",
                         polymorphic_shapes=["(b, ...)"])

    Args:
        fn: The JAX function. The arrays that it closes over become the model's weights.
        inputs: Its arguments: pytrees of example arrays or of `jax.ShapeDtypeStruct`.
        output_dir: A new or empty folder, or one that this function wrote before.
        polymorphic_shapes: A `jax.export` shape spec or None for each argument, or a pytree.
        polymorphic_constraints: Constraints on the symbolic dimensions, such as "b >= 2".

    Raises:
        UnsupportedError: Some primitives cannot be lowered exactly. It lists them all.
        FileExistsError: `output_dir` holds something else.
    """
    if not isinstance(inputs, list | tuple) or hasattr(inputs, "_fields"):
        raise TypeError("`inputs` must be a list of arguments. For one argument x, write [x].")
    if polymorphic_shapes is not None and (
        not isinstance(polymorphic_shapes, list | tuple) or len(polymorphic_shapes) != len(inputs)
    ):
        raise ValueError(
            f"`polymorphic_shapes` must be a list with one entry for each of the {len(inputs)} "
            'arguments, such as ["(b, ...)"].'
        )
    arguments = jax.eval_shape(list, list(inputs))
    shapes = with_unknowns_named(spec_per_leaf(polymorphic_shapes, arguments))
    check_constraints(polymorphic_constraints, [symbols_of(shapes)])
    specs = jax.export.symbolic_args_specs(
        arguments,
        jax.tree.unflatten(jax.tree.structure(arguments), shapes),
        constraints=tuple(polymorphic_constraints),
    )
    leaves, tree = jax.tree.flatten(list(specs))
    output_names: list[str] = []

    def apply(_: Sequence[Any], *arrays: Any) -> list[Any]:
        result = fn(*jax.tree.unflatten(tree, map(_from_data, arrays, leaves)))
        output_names[:] = result_names(result)
        return [_to_data(leaf) for leaf in jax.tree.leaves(result)]

    flat_specs = [jax.eval_shape(_to_data, leaf) for leaf in leaves]
    names = Names(argument_names(parameter_names(fn), specs), output_names)
    destination = Path(output_dir).expanduser().resolve()
    with replacing(destination) as folder:
        model = prepare(Program("to_tfjs", apply, (), flat_specs), PIPELINE, lambda: names)
        write.write(model, folder)
        model.dtypes.write(folder)
    return destination / write.MODEL_FILE


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.numpy.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _to_data(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else jax.numpy.asarray(leaf)


def _from_data(array: Any, spec: Any) -> Any:
    if not _is_key(spec):
        return array
    kinds = []
    jax.eval_shape(lambda key: kinds.append(jax.random.key_impl(key)), spec)
    return jax.random.wrap_key_data(array, impl=kinds[0])
