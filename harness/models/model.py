"""`ModelHarness`: a model with its weights and example inputs."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from jaxcross.harness.models.metric import Metric

if TYPE_CHECKING:
    import numpy as np

    from jaxcross.harness.models.libraries import Keywords, Method, Wrapped


class Dims(dict[str, int]):
    """The size of each symbolic dimension in one trial. Empty for a static row.

    Attributes:
        shapes: The shape that each input leaf must have at these sizes, in flat order.
    """

    def __init__(self, sizes: Mapping[str, int], shapes: Sequence[tuple[int, ...]]) -> None:
        super().__init__(sizes)
        self.shapes = tuple(shapes)

    def __missing__(self, symbol: str) -> int:
        raise KeyError(
            f"This row has no symbol {symbol}. A static row has none, so `sample` should use "
            f"dims.get({symbol!r}, SIZE) or dims.shapes."
        )


def _are_names(names: object) -> bool:
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        return False
    usable = (n.strip() and n.isprintable() and not (n.isdigit() or {*n} & {*":^"}) for n in names)
    return len(set(names)) == len(names) and all(usable)


@dataclass(frozen=True)
class ModelHarness:
    """A model to convert.

    Example:
        ModelHarness(apply=model.apply, variables=variables, inputs=[images])

    Attributes:
        apply: Called as `apply(variables, *inputs)`. Returns any pytree of arrays.
        variables: The weights and other state, as any pytree.
        inputs: Example arguments, each any pytree of arrays.
        rtol: Relative tolerance. If this or `atol` is set, it is used as given and is final.
        atol: Absolute tolerance.
        polymorphic_constraints: `jax.export` constraints, such as `"b >= 2"`. Each holds in
            the rows that have its symbols. One whose symbols no variant has is an error.
        sample: `sample(rng, dims)` returns valid inputs for one trial.
        input_names: What files call the inputs: a name for each array, in flat order.
        output_names: What files call the outputs, in the same way.
        metric: Decides the model's lossy cells, in the place of their signal-to-noise ratio.
    """

    apply: Callable[..., Any]
    variables: Any = None
    inputs: Sequence[Any] = ()
    rtol: float | None = None
    atol: float | None = None
    polymorphic_constraints: Sequence[str] = ()
    sample: Callable[[np.random.Generator, Dims], Sequence[Any]] | None = None
    input_names: Sequence[str] | None = None
    output_names: Sequence[str] | None = None
    metric: Metric | None = None

    def __post_init__(self) -> None:
        if not callable(self.apply):
            raise TypeError("`apply` must be a function, called as apply(variables, *inputs).")
        if not isinstance(self.inputs, list | tuple) or hasattr(self.inputs, "_fields"):
            raise TypeError(
                f"`inputs` must be a list of arguments, not {type(self.inputs).__name__}. "
                "For one argument x, write inputs=[x]."
            )
        if not isinstance(self.metric, Metric | None):
            raise TypeError(
                "`metric` must be a jaxcross.Metric, such as Metric(fn, max_drop=0.01) or "
                "jaxcross.metrics.top1_accuracy(max_drop=0.01)."
            )
        if isinstance(self.polymorphic_constraints, str):
            raise TypeError('`polymorphic_constraints` must be a list, such as ["b >= 2"].')
        for field, names in (
            ("input_names", self.input_names),
            ("output_names", self.output_names),
        ):
            if names is not None and not _are_names(names):
                raise ValueError(
                    f'`{field}` must list distinct names, such as ["image"], not {names!r}. '
                    "A name is printable, is no number, and has no colon or caret."
                )
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not (
                isinstance(value, numbers.Real) and 0 <= value < math.inf
            ):
                raise ValueError(f"`{name}` must be a finite number, 0 or more, not {value!r}.")

    @staticmethod
    def from_function(
        fn: Callable[..., Any], inputs: Sequence[Any], **options: Any
    ) -> ModelHarness:
        """A function with no weights of its own, called as `fn(*inputs, **apply_kwargs)`.

        Every constructor takes `apply_kwargs`, and the optional attributes above, as `options`.
        """
        from jaxcross.harness.models import libraries

        return _harness(libraries.from_function(fn), inputs, **options)

    @staticmethod
    def from_linen(
        module: Any, variables: Any, inputs: Sequence[Any], *, method: Method = None, **options: Any
    ) -> ModelHarness:
        """A Flax Linen module, with its variables as `init` returns them.

        Example:
            ModelHarness.from_linen(net, variables, [x], apply_kwargs={"train": False})
        """
        from jaxcross.harness.models import libraries

        return _harness(libraries.from_linen(module, variables, method), inputs, **options)

    @staticmethod
    def from_nnx(
        module: Any, inputs: Sequence[Any], *, method: Method = None, **options: Any
    ) -> ModelHarness:
        """A Flax NNX module, in eval mode, as in `from_nnx(net, [x], method="encode")`."""
        from jaxcross.harness.models import libraries

        return _harness(libraries.from_nnx(module, method), inputs, **options)

    @staticmethod
    def from_equinox(
        module: Any,
        inputs: Sequence[Any],
        *,
        state: Any = None,
        vmap: bool = False,
        method: Method = None,
        **options: Any,
    ) -> ModelHarness:
        """An Equinox module, in inference mode.

        Args:
            state: The `eqx.nn.State` of a stateful module. It is passed after the inputs, and the
                module returns it beside its output, with nothing changed that the output reads.
            vmap: Whether to map the module, written for one item, over the inputs' first axis.
        """
        from jaxcross.harness.models import libraries

        return _harness(libraries.from_equinox(module, state, vmap, method), inputs, **options)

    @staticmethod
    def from_keras(
        model: Any, inputs: Sequence[Any], *, method: Method = None, **options: Any
    ) -> ModelHarness:
        """A Keras 3 model on JAX, not training, such as `keras.saving.load_model` returns."""
        from jaxcross.harness.models import libraries

        return _harness(libraries.from_keras(model, method), inputs, **options)


def _harness(
    model: Wrapped, inputs: Sequence[Any], /, apply_kwargs: Keywords = None, **options: Any
) -> ModelHarness:
    known = [field.name for field in fields(ModelHarness)[3:]]
    if unknown := {name: value for name, value in options.items() if name not in known}:
        raise TypeError(
            f"Unknown option {', '.join(unknown)}. The options are {', '.join(known)}. "
            f"To pass keywords to the model, write apply_kwargs={unknown!r}."
        )
    return ModelHarness(model.bound(apply_kwargs), model.variables, inputs, **options)
