"""A model as a converter sees it: flat arrays in, flat arrays out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jaxcross.converters.signature import Names

if TYPE_CHECKING:
    import jax
    from numpy.typing import NDArray


@dataclass(frozen=True)
class Program:
    """A plain row of the matrix, or one entry point, with its pytrees flattened.

    Random keys appear as their uint32 data, so every array has a NumPy dtype.

    Attributes:
        name: The row's name.
        apply: `apply(weights, *flat_inputs)`, for formats that store weights apart.
        weights: The arrays among the model's variables.
        input_specs: Shape and dtype of each input, symbolic where the row is.
        input_paths: Where each input stands in the model's inputs, for messages.
        constraints: The `jax.export` constraints on the symbolic dimensions.
        calibration: Yields input batches for quantisation. None of them is a trial.
        names: Gives the model's own names for its inputs and outputs. It may trace the model.
        weight_paths: Where each weight stands in the model's variables.
        real_calibration: Whether the calibration batches are the user's, and not drawn.
        example: The model's example inputs, if it has any. They show where NaN is to be expected.
    """

    name: str
    apply: Callable[..., list[jax.Array]]
    weights: Sequence[jax.Array]
    input_specs: Sequence[jax.ShapeDtypeStruct]
    input_paths: Sequence[str] = ()
    constraints: Sequence[str] = ()
    calibration: Callable[[], Iterable[list[NDArray[Any]]]] = tuple
    names: Callable[[], Names] = Names
    weight_paths: Sequence[str] = ()
    real_calibration: bool = True
    example: Sequence[NDArray[Any]] = ()

    def fn(self, *flat_inputs: Any) -> list[jax.Array]:
        """Runs the model with its weights bound."""
        return self.apply(self.weights, *flat_inputs)

    @property
    def is_symbolic(self) -> bool:
        """Whether any input has a symbolic dimension."""
        return any(not isinstance(dim, int) for spec in self.input_specs for dim in spec.shape)

    @property
    def polymorphic_shapes(self) -> list[str]:
        """The input shapes as `jax.export` shape specs, such as `(b, 28, 28, 1)`."""
        return [f"({', '.join(map(str, spec.shape))})" for spec in self.input_specs]
