"""An example is a named, lazily built model. It gives one row, and one more for each variant."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from jaxcross.harness.models.language_model import LanguageModel
from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.models.stateful.harness import StatefulHarness

Harness = ModelHarness | StatefulHarness | LanguageModel


@dataclass(frozen=True)
class Row:
    """A row of the matrix.

    Attributes:
        name: The example's name, with the shape specs if there are any.
        example: The name of the example that builds its model.
        shapes: A `jax.export` shape spec (or None) for each input. None in a static row.
        variants: The specs of all the example's variants, to which its constraints may refer.
    """

    name: str
    example: str
    shapes: tuple[Any, ...] | None = None
    variants: Sequence[Sequence[Any]] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True)
class Example:
    """A model that is built only when one of its rows runs.

    Attributes:
        name: The name of the static row.
        builder: A function that returns the model, or its address as `module:function`.
        polymorphic_shapes: The variants: for each, a shape spec (or None) per input.
        default: Whether the example runs when no filter is given.
        extra_shapes: Further variants, which run only when a filter selects them.
    """

    name: str
    builder: Callable[[], Harness] | str
    polymorphic_shapes: Sequence[Sequence[Any]] = ()
    default: bool = True
    extra_shapes: Sequence[Sequence[Any]] = ()

    def build(self) -> Harness:
        """Builds the model."""
        builder = self.builder
        model = (pkgutil.resolve_name(builder) if isinstance(builder, str) else builder)()
        if not isinstance(model, Harness):
            raise TypeError(
                f"The function of {self.name} returned {type(model).__name__}. "
                "It must return a jaxcross.ModelHarness, StatefulHarness or LanguageModel."
            )
        return model

    def rows(self) -> list[Row]:
        """The static row, then the variants."""
        every = [*self.polymorphic_shapes, *self.extra_shapes]
        variants = [
            Row(f"{self.name}_{without_commas(str(list(shapes)))}", self.name, tuple(shapes), every)
            for shapes in every
        ]
        return [Row(self.name, self.name, None, every), *variants]

    def default_rows(self) -> list[Row]:
        """The rows that a run with no filter takes: all but the extra variants."""
        return self.rows()[: 1 + len(self.polymorphic_shapes)]


def without_commas(specs: str) -> str:
    """Spells shape specs as they stand in a row's name: `['(b, _)']` becomes `[(b _)]`."""
    bare = specs.replace("'", "").replace('"', "").replace(",", " ")
    return " ".join(bare.split()).replace(" )", ")").replace(" ]", "]")
