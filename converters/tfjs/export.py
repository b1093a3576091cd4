"""`to_tfjs`: a JAX function as a TensorFlow.js model folder."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from jaxcross.converters.folders import replacing
from jaxcross.converters.program import Program, input_name
from jaxcross.converters.tfjs import graph_model
from jaxcross.converters.tfjs.library import TENSORFLOWJS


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
        UnavailableError: `tensorflowjs` is not installed.
        FileExistsError: `output_dir` holds something else.
    """
    import jax

    if not isinstance(inputs, list | tuple) or hasattr(inputs, "_fields"):
        raise TypeError("`inputs` must be a list of arguments. For one argument x, write [x].")
    if polymorphic_shapes is not None and (
        not isinstance(polymorphic_shapes, list | tuple) or len(polymorphic_shapes) != len(inputs)
    ):
        raise ValueError(
            f"`polymorphic_shapes` must be a list with one entry for each of the {len(inputs)} "
            'arguments, such as ["(b, ...)"].'
        )
    TENSORFLOWJS.load()
    specs = jax.export.symbolic_args_specs(
        jax.eval_shape(list, list(inputs)),
        None if polymorphic_shapes is None else list(polymorphic_shapes),
        constraints=tuple(polymorphic_constraints),
    )
    leaves, tree = jax.tree.flatten(list(specs))
    output_names: list[str] = []

    def apply(_: Sequence[Any], *arrays: Any) -> list[Any]:
        result = fn(*jax.tree.unflatten(tree, map(_from_data, arrays, leaves)))
        named = isinstance(result, dict) or hasattr(result, "_fields")
        output_names[:] = _names([("" if named else "output", result)])
        return [_to_data(leaf) for leaf in jax.tree.leaves(result)]

    flat_specs = [jax.eval_shape(_to_data, leaf) for leaf in leaves]
    input_names = _names(zip(_parameters(fn, len(inputs)), specs, strict=True))
    destination = Path(output_dir).expanduser().resolve()
    with replacing(destination) as folder:
        model = graph_model.lower(Program("to_tfjs", apply, (), flat_specs))
        if not output_names:
            raise ValueError("The function returns no array, so there is nothing to convert.")
        graph_model.write(model, folder, input_names, output_names)
    return destination / graph_model.MODEL_FILE


def _is_key(leaf: Any) -> bool:
    import jax

    return hasattr(leaf, "dtype") and jax.numpy.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _to_data(leaf: Any) -> Any:
    import jax

    return jax.random.key_data(leaf) if _is_key(leaf) else jax.numpy.asarray(leaf)


def _from_data(array: Any, spec: Any) -> Any:
    import jax

    if not _is_key(spec):
        return array
    kinds = []
    jax.eval_shape(lambda key: kinds.append(jax.random.key_impl(key)), spec)
    return jax.random.wrap_key_data(array, impl=kinds[0])


def _parameters(fn: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except ValueError:  # A built-in with no signature.
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [*names[:count], *map(input_name, range(len(names), count))]


def _names(trees: Iterable[tuple[str, Any]]) -> list[str]:
    """A name of its own for each leaf. TensorFlow.js reads a colon as the start of an index."""
    import jax

    names: list[str] = []
    for root, tree in trees:
        for path, _ in jax.tree.leaves_with_path(tree):
            steps = jax.tree_util.keystr(path, simple=True, separator=".")
            name = re.sub(r"[:^]", "_", ".".join(filter(None, (root, steps))))
            if not name or name.isdigit():  # JavaScript would reorder keys that are numbers.
                name = f"output.{name}".rstrip(".")
            while name in names:
                name += "_"
            names.append(name)
    return names
