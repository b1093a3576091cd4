"""What a model computes, in a form that two processes can compare."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax

from jaxcross.converters import jax_compat
from jaxcross.converters.base import Arrays
from jaxcross.converters.program import Program
from jaxcross.harness.digests import digest_of
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.example import Row
from jaxcross.harness.models.fingerprint import digest_arrays, exact_digest, printed_program
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.jax_function import JaxFunction
from jaxcross.harness.verdicts.judge import judge
from jaxcross.harness.verdicts.reference import Reference


@dataclass(frozen=True)
class Behaviour:
    """Digests of a model. Two models with equal ones compute the same, unless they are opaque.

    Attributes:
        arrays: The digest of the weights, example inputs and initial state, with their paths.
        traces: The digest of each program, or the name of the error that tracing it raises.
        is_opaque: Whether a trace holds code, such as a callback, that no digest can cover.
    """

    arrays: str
    traces: tuple[str, ...]
    is_opaque: bool


def behaviour_of(model: Model, rows: Sequence[Row]) -> Behaviour:
    """Traces a model at the example's shapes, and at the symbolic ones of these rows."""
    parts = model.entries.values()
    arrays = digest_of(
        digest_arrays([*model.weights, *(x for part in parts for x in part.inputs)]),
        [(part.weight_paths, part.input_paths) for part in parts],
    )
    traces = [_trace_digest(part, make) for part, make in _programs(model, rows)]
    return Behaviour(arrays, tuple(digest for digest, _ in traces), any(x for _, x in traces))


def example_outputs(model: Model) -> list[Arrays]:
    """What each entry point gives on the example's inputs, on the CPU."""
    # Under `jax.default_device`, a jitted function would be traced anew, maybe to other constants.
    place = functools.partial(jax.device_put, device=jax.local_devices(backend="cpu")[0])
    return [
        []
        if _writes_outside(part)
        else JaxFunction(part).run(place(part.inputs), place(part.weights))
        for part in model.entries.values()
    ]


def output_difference(own: Sequence[Arrays], other: Sequence[Arrays]) -> str | None:
    """How two results of `example_outputs` differ, if by more than a verdict allows."""
    for expected, found in zip(own, other, strict=True):
        reference = Reference.of(
            [f"output {index}" for index in range(len(expected))], [("the example", [], expected)]
        )
        if fault := judge(replace(reference, subject="a second run"), [found]).fault:
            return replace(fault, remarks=()).message
    return None


def _programs(
    model: Model, rows: Sequence[Row]
) -> Iterator[tuple[FlatModel, Callable[[], Program]]]:
    for name, part in model.entries.items():
        yield part, functools.partial(part.program, Row("", ""))
        for row in (model.entry_row(each, name) for each in rows):
            if row.shapes is not None:
                yield part, functools.partial(part.program, row)


def _trace_digest(model: FlatModel, make_program: Callable[[], Program]) -> tuple[str, bool]:
    """The digest, and whether the trace is opaque."""
    try:
        traced = _traced(model, make_program().input_specs)
    except Exception as error:  # The row's own trace will report it.
        return type(error).__name__, False
    try:
        return digest_of(exact_digest(traced), model.names()), False
    except Exception:  # A part that cannot be read, for whatever reason, is left to the outputs.
        text, constants = printed_program([traced])
        return digest_of(text, digest_arrays(constants), model.names()), True


def _traced(model: FlatModel, inputs: Sequence[Any]) -> Any:
    return jax.make_jaxpr(functools.partial(model.apply))(model.weights, *inputs)


def _writes_outside(model: FlatModel) -> bool:
    """Running such a model would change the caller's own arrays."""
    return jax_compat.writes_outside(_traced(model, model.inputs))
