"""A stateful model as flat functions. Each entry point is a plain model, with the state last."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax

from jaxcross.converters.base import Arrays
from jaxcross.converters.signature import Names, argument_names, result_names
from jaxcross.converters.stateful import StatefulProgram
from jaxcross.harness.models.example import Harness, Row
from jaxcross.harness.models.flatten import FlatModel, flat_arrays, flat_inputs, leaf_paths
from jaxcross.harness.models.libraries import entry_parameters
from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.models.stateful.harness import EntryPoint, StatefulHarness


@dataclass(frozen=True, eq=False)
class FlatStateful:
    """`state` is the initial one."""

    harness: StatefulHarness
    weights: list[jax.Array]
    state: Arrays

    @classmethod
    def of(cls, harness: StatefulHarness) -> FlatStateful:
        """Flattens a model."""
        weights = FlatModel.of(ModelHarness(print, harness.variables)).weights
        return cls(harness, weights, flat_arrays("state", harness.state))

    @functools.cached_property
    def state_paths(self) -> list[str]:
        """Where each array stands in the state."""
        return leaf_paths("state", self.harness.state)

    @functools.cached_property
    def entries(self) -> Mapping[str, FlatModel]:
        """Each returns `(outputs, state)`."""
        harness, found = self.harness, {}
        for name, entry in harness.entries.items():
            own, apply = list(entry.inputs), functools.partial(_apply, name, entry)
            given = harness.rtol, harness.atol, entry.polymorphic_constraints
            as_model = ModelHarness(apply, harness.variables, [*own, harness.state], *given)
            paths = [*leaf_paths("inputs", own), *self.state_paths]
            found[name] = FlatModel(as_model, self.weights, [*flat_inputs(own), *self.state], paths)
        return found

    @functools.cached_property
    def results(self) -> Mapping[str, Any]:
        """The shapes of what each entry point returns beside the state, as its own pytree."""
        return {
            name: jax.eval_shape(model.structured, self.weights, *model.inputs)[0]
            for name, model in self.entries.items()
        }

    def output_paths(self, entry: str) -> list[str]:
        """Those of its own outputs."""
        return leaf_paths("output", self.results[entry])

    def own_tensors(self, name: str, entry: str) -> list[tuple[Sequence[str], Sequence[Any]]]:
        """The paths and the specs of an entry point's own inputs, and of its own outputs."""
        program = self.entries[entry].program(self.row(name, entry))
        count, paths = len(program.input_specs) - len(self.state), self.output_paths(entry)
        outputs = jax.eval_shape(program.apply, program.weights, *program.input_specs)
        return [
            (program.input_paths[:count], program.input_specs[:count]),
            (paths, outputs[: len(paths)]),
        ]

    def row(self, name: str, entry: str) -> Row:
        """An entry point as a row of its own."""
        shapes = self.harness.entries[entry].polymorphic_shapes
        return Row(name, name, None if shapes is None else (*shapes, None))

    def program(self, name: str) -> StatefulProgram:
        """The model as converters see it."""
        programs = {
            entry: replace(
                model.program(self.row(f"{name}.{entry}", entry)),
                names=functools.partial(self._names, entry),
            )
            for entry, model in self.entries.items()
        }
        return StatefulProgram(name, programs, self.state, self._state_names("state"))

    def _state_names(self, root: str) -> list[str]:
        return argument_names([root], [self.harness.state])

    def _names(self, name: str) -> Names:
        entry = self.harness.entries[name]
        parameters = entry_parameters(entry.fn)
        inputs = _apart(argument_names(parameters, list(entry.inputs)), ())
        outputs = _apart(result_names(self.results[name]), inputs)
        return Names(
            [*inputs, *self._state_names("state")], [*outputs, *self._state_names("new_state")]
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


Flat = FlatModel | FlatStateful


def flatten(harness: Harness) -> Flat:
    """Either kind of model."""
    return FlatModel.of(harness) if isinstance(harness, ModelHarness) else FlatStateful.of(harness)


def example_traces(model: Flat) -> list[Any]:
    """The jaxpr of each of its functions, at the example's shapes."""
    return [
        jax.make_jaxpr(functools.partial(each.apply))(each.weights, *each.inputs)
        for each in (model.entries.values() if isinstance(model, FlatStateful) else [model])
    ]
