"""Large weights: keeping them out of a graph, and the size limits of the formats."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxcross.converters.program import Program

PROTOBUF_LIMIT = 2**31 - 1
MIN_LARGE_BYTES = 2**16
# Past 2 GiB, the wasm back end of 4.22 runs and gives other numbers.
WASM_LIMIT = "TensorFlow.js's wasm back end", "memory"


class TooLargeError(ValueError):
    """The model does not fit the format."""


def check_size(size: int, container: str, kind: str) -> None:
    """Refuses weights of so many bytes, if that is past a limit of 2 GiB."""
    if size > PROTOBUF_LIMIT:
        raise TooLargeError(
            f"The weights take {size / 2**30:.2f} GiB, past the 2 GiB {kind} limit of "
            f"{container}. The columns onnx, litert and tensorflow have no such limit."
        )


def check_weight_size(program: Program, container: str, kind: str = "protobuf") -> None:
    """Refuses a program whose weights are past the 2 GiB limit, before any work is done."""
    check_size(sum(weight.nbytes for weight in program.weights), container, kind)


def bind_small_weights(program: Program) -> Program:
    """The same program, with only the large weights left as its `weights`.

    TensorFlow copies a graph many times over, so large weights are best kept out of it. Small
    ones are best inside, where they can be folded (the statistics of a batch norm, say).
    """
    large = [i for i, weight in enumerate(program.weights) if weight.nbytes >= MIN_LARGE_BYTES]

    def apply(weights: Sequence[Any], *inputs: Any) -> list[Any]:
        given = dict(zip(large, weights, strict=True))
        return program.apply([given.get(i, w) for i, w in enumerate(program.weights)], *inputs)

    return dataclasses.replace(program, apply=apply, weights=[program.weights[i] for i in large])
