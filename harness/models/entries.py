"""The one kind of model behind every harness: entry points, a state and weights."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax

from jaxcross.converters.base import Arrays
from jaxcross.converters.signature import Names, argument_names, result_names
from jaxcross.converters.stateful import PLAIN, StatefulProgram
from jaxcross.harness.models.decoder.language import DerivedModel
from jaxcross.harness.models.example import Harness, Row
from jaxcross.harness.models.flatten import (
    FlatModel,
    flat_arrays,
    flat_inputs,
    flat_weights,
    leaf_paths,
)
from jaxcross.harness.models.jax_function import JaxFunction
from jaxcross.harness.models.language_model import LanguageModel
from jaxcross.harness.models.libraries import entry_parameters
from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.models.stateful.harness import EntryPoint, Scenario, StatefulHarness


@dataclass(frozen=True, eq=False)
class Model:
    """A model as flat functions. A plain model is the entry point `PLAIN` with an empty state.

    Attributes:
        entries: Each takes its own inputs and then the state, and returns its own outputs and then
            the state.
        state: The initial arrays.
        state_paths: Where each array stands in the state.
        language: For a `LanguageModel`, its decoder. `harness` then has the derived entry points.
    """

    harness: ModelHarness | StatefulHarness
    entries: Mapping[str, FlatModel]
    weights: list[jax.Array]
    state: Arrays
    state_paths: list[str]
    language: DerivedModel | None = None

    @classmethod
    def of(cls, harness: Harness) -> Model:
        """Flattens a harness of any kind."""
        if isinstance(harness, LanguageModel):
            language = DerivedModel.of(harness)
            return replace(cls.of(language.stateful()), language=language)
        if isinstance(harness, ModelHarness):
            function = FlatModel.of(harness)
            return cls(harness, {PLAIN: function}, function.weights, [], [])
        weights, state = flat_weights(harness.variables), flat_arrays("state", harness.state)
        paths, entries = leaf_paths("state", harness.state), {}
        for name, entry in harness.entries.items():
            own = list(entry.inputs)
            inputs, input_paths = [*flat_inputs(own), *state], [*leaf_paths("inputs", own), *paths]
            as_plain = _as_plain(harness, name)
            entries[name] = FlatModel(as_plain, weights, inputs, input_paths, len(state))
        return cls(harness, entries, weights, state, paths)

    @property
    def given(self) -> Harness:
        """The harness as the user wrote it."""
        return self.language.model if self.language else self.harness

    @property
    def is_plain(self) -> bool:
        """Whether the model comes from a `ModelHarness`."""
        return PLAIN in self.entries

    @property
    def scenario(self) -> Scenario | None:
        """The harness's scenario, if it has one."""
        return self.harness.scenario if isinstance(self.harness, StatefulHarness) else None

    @property
    def weight_paths(self) -> list[str]:
        """Where each weight stands in the model's variables."""
        return next(iter(self.entries.values())).weight_paths

    @functools.cached_property
    def functions(self) -> Mapping[str, JaxFunction]:
        """Each entry point under `jax.jit`. All rows of the model share what is compiled."""
        return {name: JaxFunction(entry) for name, entry in self.entries.items()}

    @functools.cached_property
    def results(self) -> Mapping[str, Any]:
        """The shapes of what each entry point returns beside the state, as its own pytree."""
        return {
            name: self.own_result(jax.eval_shape(entry.structured, self.weights, *entry.inputs))
            for name, entry in self.entries.items()
        }

    def with_weights(self, weights: list[jax.Array]) -> Model:
        """The same model with other weights."""
        entries = {name: replace(entry, weights=weights) for name, entry in self.entries.items()}
        language = self.language and self.language.with_weights(weights)
        return replace(self, entries=entries, weights=weights, language=language)

    def arguments(self, entry: str) -> list[Any]:
        """An entry point's example arguments as pytrees, without the state."""
        arguments = list(self.entries[entry].harness.inputs)
        return arguments if self.is_plain else arguments[:-1]

    def own_result(self, returned: Any) -> Any:
        """What an entry point's `structured` returned, without the state."""
        return returned if self.is_plain else returned[0]

    def split(self, arrays: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """Parts an entry point's flat inputs or outputs into its own and the state."""
        own = len(arrays) - len(self.state)
        return list(arrays[:own]), list(arrays[own:])

    def entry_row(self, row: Row, entry: str) -> Row:
        """An entry point of a row, as a plain row with the entry point's shape specs."""
        if isinstance(self.harness, ModelHarness):
            return row
        shapes, name = self.harness.entries[entry].polymorphic_shapes, f"{row.name}.{entry}"
        return Row(name, name, None if shapes is None else (*shapes, None))

    def program(self, row: Row) -> StatefulProgram:
        """The model as converters see it in one row."""
        programs = {}
        for name, entry in self.entries.items():
            program = entry.program(self.entry_row(row, name))
            own = program.names if self.is_plain else functools.partial(self._names, name)
            programs[name] = replace(program, names=own)
        names = self._state_names("state")
        language = self.language.program() if self.language else None
        return StatefulProgram(row.name, programs, self.state, names, language=language)

    def example_traces(self) -> list[Any]:
        """The jaxpr of each entry point, at the example's shapes."""
        return [
            jax.make_jaxpr(functools.partial(entry.apply))(entry.weights, *entry.inputs)
            for entry in self.entries.values()
        ]

    def _state_names(self, root: str) -> list[str]:
        if isinstance(self.harness, ModelHarness):
            return []
        return argument_names([root], [self.harness.state])

    def _names(self, name: str) -> Names:
        assert isinstance(self.harness, StatefulHarness)
        entry = self.harness.entries[name]
        parameters = entry_parameters(entry.fn)
        inputs = _apart(argument_names(parameters, list(entry.inputs)), ())
        outputs = _apart(result_names(self.results[name]), inputs)
        return Names(
            [*inputs, *self._state_names("state")], [*outputs, *self._state_names("new_state")]
        )


def _as_plain(harness: StatefulHarness, name: str) -> ModelHarness:
    """An entry point as a function that takes the state last, and returns `(outputs, state)`."""
    entry = harness.entries[name]
    return ModelHarness(
        functools.partial(_apply, name, entry),
        harness.variables,
        [*entry.inputs, harness.state],
        rtol=harness.rtol,
        atol=harness.atol,
        polymorphic_constraints=entry.polymorphic_constraints,
        sample=entry.sample,
        metric=harness.metric,
    )


def _apart(names: Sequence[str], taken: Sequence[str]) -> list[str]:
    """Names that are neither the state's nor among those taken."""
    clashes = (n in taken or n.partition(".")[0] in ("state", "new_state") for n in names)
    return [f"own_{name}" if clash else name for name, clash in zip(names, clashes, strict=True)]


def _apply(name: str, entry: EntryPoint, variables: Any, *arguments: Any) -> tuple[Any, Any]:
    assert callable(entry.fn)
    *inputs, state = arguments
    before = _leaves(state)  # Now, since the function may change the state that it is given.
    returned = entry.fn(variables, state, *inputs)
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise TypeError(
            f"The entry point {name} must return (state, outputs), not {type(returned).__name__}."
        )
    after = _leaves(returned[0])
    for path in {**before, **after}:
        if before.get(path) != after.get(path):
            was, now = (side.get(path, "missing") for side in (before, after))
            raise ValueError(
                f"The entry point {name} changes {path} from {was} to {now}. It must return "
                "(state, outputs), and the state must keep its structure, shapes and dtypes."
            )
    if list(before) != list(after):
        raise ValueError(f"The entry point {name} changes the order of the state's leaves.")
    return returned[1], returned[0]


def _leaves(state: Any) -> dict[str, str]:
    types = map(jax.typeof, jax.tree.leaves(state))
    shown = (f"{each.dtype}[{', '.join(map(str, each.shape))}]" for each in types)
    return dict(zip(leaf_paths("state", state), shown, strict=True))
