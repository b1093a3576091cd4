"""`StatefulHarness`: a model with state and several entry points."""

from __future__ import annotations

import functools
import keyword
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from jaxcross.harness.models.metric import Metric
from jaxcross.harness.models.model import Dims, ModelHarness

if TYPE_CHECKING:
    import numpy as np

    from jaxcross.harness.models.libraries import Keywords, Method
    from jaxcross.harness.models.stateful.libraries import SplitModule


@dataclass(frozen=True)
class EntryPoint:
    """A way to call a model.

    Attributes:
        fn: `fn(variables, state, *inputs)` returns `(state, outputs)`. For the constructors of
            `StatefulHarness`, a method of the module, or its name.
        inputs: Example arguments, each any pytree of arrays.
        polymorphic_shapes: A `jax.export` shape spec, or None, for each argument.
        sample: `sample(rng, dims)` returns valid inputs for one call, as for `ModelHarness`.
    """

    fn: Callable[..., Any] | str
    inputs: Sequence[Any] = ()
    polymorphic_shapes: Sequence[Any] | None = None
    polymorphic_constraints: Sequence[str] = ()
    sample: Callable[[np.random.Generator, Dims], Sequence[Any]] | None = None

    def __post_init__(self) -> None:
        if not (callable(self.fn) or isinstance(self.fn, str)):
            raise TypeError("An entry point needs a function: fn(variables, state, *inputs).")
        ModelHarness(print, None, self.inputs, polymorphic_constraints=self.polymorphic_constraints)
        shapes = self.polymorphic_shapes
        if shapes is not None and (
            not isinstance(shapes, list | tuple) or len(shapes) != len(self.inputs)
        ):
            raise ValueError(
                "`polymorphic_shapes` must be a list with one entry for each of the "
                f'{len(self.inputs)} inputs, such as ["(t,)"].'
            )


# Called as `scenario(model, rng)`, and with `purpose` and `inputs` if it has such parameters.
Scenario = Callable[..., Any]

# The constructors' `entries`. A list stands for the example inputs of the method of that name.
Methods = Mapping[str, EntryPoint | Sequence[Any]]


@dataclass(frozen=True)
class StatefulHarness:
    """A model that carries state from call to call. It is one row.

    Example:
        StatefulHarness(
            variables=weights,
            state=empty_cache,
            entries={"prefill": EntryPoint(extend, [prompt], ["(t,)"]),
                     "decode": EntryPoint(extend, [token])},
            scenario=chat,
        )

    Attributes:
        state: The initial state: any pytree of arrays. No call may change a shape or a dtype.
        scenario: `scenario(model, rng)` makes one trial's calls, as `model.decode(token)`, and
            gets their outputs. A further parameter `purpose` gets "verdict", "calibration" or
            "tuning", and one named `inputs` gets the arguments to start from. Without a scenario,
            each entry point is called in turn.
        metric: Scores the outputs of each call that has any or, with `per_run`, each whole run.

    The other attributes are as for `ModelHarness`.
    """

    variables: Any = None
    state: Any = None
    entries: Mapping[str, EntryPoint] = field(default_factory=dict)
    scenario: Scenario | None = None
    rtol: float | None = None
    atol: float | None = None
    metric: Metric | None = None

    def __post_init__(self) -> None:
        ModelHarness(print, rtol=self.rtol, atol=self.atol, metric=self.metric)
        if not isinstance(self.entries, Mapping) or not self.entries:
            raise TypeError('`entries` must name some: {"step": jaxcross.EntryPoint(fn, [x])}.')
        for name, entry in self.entries.items():
            if not (isinstance(entry, EntryPoint) and callable(entry.fn)):
                raise TypeError(f"The entry point {name!r} must be EntryPoint(function, inputs).")
            if not _can_name_a_method(name):
                raise ValueError(
                    f"{name!r} cannot name an entry point, which becomes a method and a file. Use "
                    f"letters, digits and underscores, and none of {', '.join(_TAKEN)}."
                )
        if len({name.lower() for name in self.entries}) < len(self.entries):
            raise ValueError("The names of entry points must differ in more than their case.")
        if self.scenario is not None and not callable(self.scenario):
            raise TypeError("`scenario` must be a function, called as scenario(model, rng).")

    @staticmethod
    def from_linen(
        module: Any,
        variables: Any,
        entries: Methods,
        *,
        mutable: str | Sequence[str] | None = None,
        **options: Any,
    ) -> StatefulHarness:
        """A Flax Linen module. Its state is the collections in `mutable`, by default `cache`.

        Every constructor takes `apply_kwargs`, and the optional attributes above, as `options`.
        """
        from jaxcross.harness.models.stateful import libraries

        return _harness(
            module, libraries.from_linen(module, variables, mutable), entries, **options
        )

    @staticmethod
    def from_nnx(module: Any, entries: Methods, **options: Any) -> StatefulHarness:
        """A Flax NNX module, in eval mode. Its state is the variables that any method updates."""
        from jaxcross.harness.models.stateful import libraries

        split = libraries.from_nnx(module, functools.partial(_calls, module, entries, options))
        return _harness(module, split, entries, **options)

    @staticmethod
    def from_equinox(
        module: Any, entries: Methods, *, state: Any = None, **options: Any
    ) -> StatefulHarness:
        """An Equinox module. With `state=`, methods take it last and return `(outputs, state)`."""
        from jaxcross.harness.models.stateful import libraries

        return _harness(module, libraries.from_equinox(module, state), entries, **options)

    @staticmethod
    def from_keras(model: Any, entries: Methods, **options: Any) -> StatefulHarness:
        """A Keras 3 model on JAX, not training. Its state is the variables that a call updates.

        Example:
            StatefulHarness.from_keras(stateful_gru, {"call": [frames]})
        """
        from jaxcross.harness.models.stateful import libraries

        split = libraries.from_keras(model, functools.partial(_calls, model, entries, options))
        return _harness(model, split, entries, **options)


def _harness(
    module: Any,
    split: SplitModule,
    entries: Methods,
    /,
    apply_kwargs: Keywords = None,
    **options: Any,
) -> StatefulHarness:
    from jaxcross.harness.models.libraries import Wrapped, bound_method

    points = _entry_points(module, entries)
    for name, point in points.items():
        step = Wrapped(
            functools.partial(split.step, point.fn), None, bound_method(module, point.fn)
        )
        points[name] = replace(point, fn=step.bound(apply_kwargs))
    return StatefulHarness(split.variables, split.state, points, **options)


def _calls(
    module: Any, entries: Methods, options: Mapping[str, Any]
) -> list[tuple[Method, Sequence[Any], Any]]:
    keywords = options.get("apply_kwargs") or {}
    return [(point.fn, point.inputs, keywords) for point in _entry_points(module, entries).values()]


def _entry_points(module: Any, entries: Methods) -> dict[str, EntryPoint]:
    """Each entry point with an unbound method of the module, or its name, as its function."""
    points = {}
    for name, entry in entries.items():
        point = entry if isinstance(entry, EntryPoint) else EntryPoint(name, entry)
        if isinstance(point.fn, str) and not callable(getattr(type(module), point.fn, None)):
            raise ValueError(
                f"{type(module).__name__} has no method {point.fn!r}. Name the one that is meant: "
                f'{{"{name}": jaxcross.EntryPoint("__call__", inputs)}}.'
            )
        points[name] = replace(point, fn=getattr(point.fn, "__func__", point.fn))
    return points


# What a package's session object, in Python or JavaScript, has already.
_TAKEN = ("reset", "dispose", "constructor", "then")


def _can_name_a_method(name: object) -> bool:
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        return False
    return not (name[0] == "_" or keyword.iskeyword(name) or name in _TAKEN)
