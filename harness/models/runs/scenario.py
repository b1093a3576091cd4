"""Playing a user's scenario, against JAX or against a converted model."""

from __future__ import annotations

import copy
import inspect
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.program import Program
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.example import Row
from jaxcross.harness.models.flatten import flat_inputs, leaf_paths
from jaxcross.harness.models.sizes import sizes_of
from jaxcross.harness.models.trials import Purpose

MOST_CALLS = 5000
_PURPOSES = {Purpose.CALIBRATION: "calibration", Purpose.TUNING: "tuning"}

# Answers a call: takes an entry point's name and its own flat inputs, and returns its own outputs.
Answer: TypeAlias = Callable[[str, Arrays], Arrays]


class _Enough(BaseException):
    """Ends a scenario, even one that catches every Exception."""


@dataclass(frozen=True)
class Cue:
    """All that one run of a scenario depends on, besides the model's answers.

    Attributes:
        rng: Is copied for each play, so that each draws the same numbers.
        inputs: The arguments for a scenario that has the parameter `inputs`.
    """

    label: str
    rng: np.random.Generator
    purpose: Purpose
    inputs: list[Any] | None = None


def asks_for(model: Model, name: str) -> bool:
    """Whether the model's scenario has a parameter of this name, after `model` and `rng`.

    A parameter with a default is the scenario's own, and is left alone.
    """
    if model.scenario is None:
        return False
    further = list(inspect.signature(model.scenario).parameters.values())[2:]
    return any(each.name == name and each.default is each.empty for each in further)


def play(model: Model, cue: Cue, answer: Answer, most_calls: int | None = None) -> Any:
    """Runs the scenario, and returns what it returns. It is cut off after `most_calls`."""
    assert model.scenario is not None
    called: list[str] = []

    def counted(entry: str, inputs: Arrays) -> Arrays:
        if len(called) == (most_calls or MOST_CALLS):
            raise _Enough
        outputs = answer(entry, inputs)
        called.append(entry)
        return outputs

    offered = {"purpose": _PURPOSES.get(cue.purpose, "verdict"), "inputs": cue.inputs}
    asked = {name: copy.deepcopy(x) for name, x in offered.items() if asks_for(model, name)}
    try:
        result = model.scenario(_ModelProxy(model, counted), copy.deepcopy(cue.rng), **asked)
    except _Enough:
        if most_calls:
            return None
        raise ValueError(
            f"The scenario does not end: in {cue.label} it made {MOST_CALLS:,} calls, the last "
            f"to {called[-1]}. Give its loop a limit."
        ) from None
    except Exception as error:
        last = f"after step {len(called)} ({called[-1]})" if called else "before any call"
        error.add_note(f"This was in the scenario of {cue.label}, {last}.")
        raise
    if not called:
        names = ", ".join(model.entries)
        raise ValueError(f"The scenario calls nothing. It must call some of: {names}.")
    return result


class _ModelProxy:
    """What a scenario gets as `model`: an object with a method for each entry point."""

    def __init__(self, model: Model, answer: Answer) -> None:
        self._model, self._answer = model, answer
        self._programs = model.program(Row("", "")).entries

    def __getattr__(self, entry: str) -> Callable[..., Any]:
        results = self._model.results
        if entry not in results:
            raise AttributeError(f"There is no entry point {entry!r}, only {', '.join(results)}.")

        def method(*arguments: Any) -> Any:
            inputs = _flat_arguments(self._model, entry, self._programs[entry], list(arguments))
            outputs = self._answer(entry, inputs)
            return jax.tree.unflatten(jax.tree.structure(results[entry]), map(np.array, outputs))

        return method


def _flat_arguments(model: Model, entry: str, program: Program, arguments: list[Any]) -> Arrays:
    """A call's arguments as flat arrays, if they are what the entry point takes."""
    paths, expected = leaf_paths("inputs", arguments), leaf_paths("inputs", model.arguments(entry))
    if paths != expected:
        raise TypeError(
            f"The scenario gave {entry} {', '.join(paths) or 'nothing'}, and it takes "
            f"{', '.join(expected) or 'nothing'}. Give arrays, without variables or state."
        )
    inputs, specs = flat_inputs(arguments), model.split(program.input_specs)[0]
    for index, leaf in enumerate(jax.tree.leaves(arguments)):
        if type(leaf) is int or (type(leaf) is float and specs[index].dtype.kind not in "biu"):
            inputs[index] = np.asarray(leaf, specs[index].dtype)
    shapes = [x.shape for x in itertools.chain(inputs, model.state)]
    if sizes_of(program, shapes) is None or [x.dtype for x in inputs] != [x.dtype for x in specs]:
        rules = "".join(f", with {rule}" for rule in program.constraints)
        raise ValueError(
            f"The scenario gave {entry} {_types(inputs)}, and it takes {_types(specs)}{rules}. "
            "Change the call, or the entry point's `polymorphic_shapes`."
        )
    return inputs


def _types(arrays: list[Any]) -> str:
    return ", ".join(f"{x.dtype}[{', '.join(map(str, x.shape))}]" for x in arrays)
