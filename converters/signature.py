"""The names of a model's flat inputs and outputs."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any


def input_name(index: int) -> str:
    """Returns the name of a flat input that has none of its own."""
    return f"input_{index}"


def output_name(index: int) -> str:
    """Returns the name of a flat output that has none of its own."""
    return f"output_{index}"


@dataclass(frozen=True)
class Names:
    """Names for the flat inputs and outputs, in JAX's order. None means `input_0` and so on."""

    inputs: Sequence[str] | None = None
    outputs: Sequence[str] | None = None

    def filled(self, inputs: int, outputs: int) -> tuple[list[str], list[str]]:
        """Returns a name for each input and output, given how many there are."""
        for side, names, count in (
            ("input", self.inputs, inputs),
            ("output", self.outputs, outputs),
        ):
            if names is not None and len(names) != count:
                raise ValueError(
                    f"`{side}_names` has {len(names)} names, and the model has {count} {side} "
                    "arrays. Give one for each, in the order of jax.tree.leaves."
                )
        return (
            list(self.inputs or map(input_name, range(inputs))),
            list(self.outputs or map(output_name, range(outputs))),
        )


def parameter_names(fn: Callable[..., Any]) -> list[str]:
    """Returns the names of a function's positional parameters, if it has a signature."""
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):  # A built-in with no signature.
        parameters = []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def argument_names(parameters: Sequence[str], arguments: Sequence[Any]) -> list[str]:
    """Names each leaf of the arguments after its parameter, with dots for nesting."""
    roots = [*parameters, *map(input_name, range(len(parameters), len(arguments)))]
    return _leaf_names(zip(roots, arguments, strict=False))


def result_names(result: Any) -> list[str]:
    """Names each leaf of a result by its path, after `output` unless the result has named parts."""
    named = isinstance(result, dict) or hasattr(result, "_fields")
    return _leaf_names([("" if named else "output", result)])


def _leaf_names(trees: Iterable[tuple[str, Any]]) -> list[str]:
    import jax

    names: list[str] = []
    for root, tree in trees:
        for path, _ in jax.tree.leaves_with_path(tree):
            steps = jax.tree_util.keystr(path, simple=True, separator=".")
            # TensorFlow.js reads a colon as the start of an index, and ^ as a control input.
            name = re.sub(r"[:^]", "_", ".".join(filter(None, (root, steps))))
            if not name or name.isdigit():  # JavaScript would reorder keys that are numbers.
                name = f"output.{name}".rstrip(".")
            names.append(unused(name, names))
    return names


def unused(name: str, taken: Container[str]) -> str:
    """Appends underscores to a name until it is not among those taken."""
    while name in taken:
        name += "_"
    return name
