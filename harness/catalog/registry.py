"""The registry of examples: the built-in ones, and those that users add."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from jaxcross.harness import zoo
from jaxcross.harness.models.example import Example, Harness

_examples: dict[str, Example] = {built_in.name: built_in for built_in in zoo.EXAMPLES}
_row_owners = {row.name: owner for owner in zoo.EXAMPLES for row in owner.rows()}

F = TypeVar("F", bound=Callable[[], Harness])


def example(
    name: str, polymorphic_shapes: Sequence[Sequence[Any]] | None = None
) -> Callable[[F], F]:
    """Registers a function that builds a model. It is called later, in a worker.

    Example:
        @jaxcross.example("my/mlp", polymorphic_shapes=[["(b, ...)"]])
        def mlp() -> jaxcross.ModelHarness:
            return jaxcross.ModelHarness(apply=model.apply, variables=variables, inputs=[x])

    Args:
        name: The name of the static row.
        polymorphic_shapes: The variants. Each is a list with a `jax.export` shape spec (or
            None) for each input, and adds a row.
    """
    variants = polymorphic_shapes or ()
    validate(name, variants)

    def register(builder: F) -> F:
        add_example(Example(name, builder, variants))
        return builder

    return register


def validate(name: str, variants: Sequence[Sequence[Any]]) -> None:
    """Raises an error if an example's name or its variants are not valid."""
    if not isinstance(name, str):
        raise TypeError('Give the example a name: @jaxcross.example("my/model").')
    if not name or name != name.strip() or not name.isprintable():
        raise ValueError(
            f"{name!r} cannot name an example. Use printable text with no space at either end."
        )
    if isinstance(variants, str) or not all(isinstance(v, list | tuple) for v in variants):
        raise TypeError(
            "`polymorphic_shapes` is a list of variants, each a list with one spec per input: "
            '[["(b, ...)"]].'
        )


def add_example(new: Example) -> None:
    """Registers an example, unless the name of one of its rows is taken."""
    names = [row.name for row in new.rows()]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"Two variants are both named {name!r}. Remove one.")
        if name in _row_owners:
            raise ValueError(
                f"The example name {name!r} is taken by {_origin(_row_owners[name])}. "
                "Choose another."
            )
    _examples[new.name] = new
    _row_owners.update(dict.fromkeys(names, new))


def replace_example(new: Example) -> None:
    """Registers an example, replacing any other that has its name."""
    if old := _examples.pop(new.name, None):
        for row in old.rows():
            del _row_owners[row.name]
    add_example(new)


def examples() -> dict[str, Example]:
    """Every example registered in this process, by name, the built-in ones first."""
    return dict(_examples)


def _origin(owner: Example) -> str:
    if isinstance(owner.builder, str):
        return "a built-in example"
    code = getattr(owner.builder, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(owner.builder)
