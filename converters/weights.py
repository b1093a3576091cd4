"""Large weights: keeping them out of a graph, and the size limits of the formats."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxcross.converters.program import Program

PROTOBUF_LIMIT = 2**31 - 1
MIN_LARGE_BYTES = 2**16


class TooLargeError(ValueError):
    """The model does not fit the format."""


def weight_bytes(program: Program) -> int:
    """The size of the program's weights."""
    return sum(weight.nbytes for weight in program.weights)


def check_weight_size(program: Program, container: str, kind: str = "protobuf") -> None:
    """Refuses at once a program whose weights are past a limit of 2 GiB."""
    size = weight_bytes(program)
    if size > PROTOBUF_LIMIT:
        raise TooLargeError(
            f"The weights take {size / 2**30:.2f} GiB, past the 2 GiB {kind} limit of "
            f"{container}. SavedModel and ONNX store weights apart and have no such limit."
        )


def bind_small_weights(program: Program, limit: float = MIN_LARGE_BYTES) -> Program:
    """The same program, with only the weights of `limit` bytes or more left as its `weights`.

    TensorFlow copies a graph many times over, so large weights are best kept out of it. Small
    ones are best inside, where they can be folded (the statistics of a batch norm, say).
    """
    large = [index for index, weight in enumerate(program.weights) if weight.nbytes >= limit]

    def apply(weights: Sequence[Any], *inputs: Any) -> list[Any]:
        given = dict(zip(large, weights, strict=True))
        return program.apply([given.get(i, w) for i, w in enumerate(program.weights)], *inputs)

    return dataclasses.replace(program, apply=apply, weights=[program.weights[i] for i in large])
