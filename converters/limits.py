"""Size limits of the formats, checked before minutes are spent on running into them."""

from __future__ import annotations

from jaxcross.converters.program import Program

PROTOBUF_LIMIT = 2**31 - 1


class TooLargeError(ValueError):
    """The model does not fit the format."""


def weight_bytes(program: Program) -> int:
    """The size of the program's weights."""
    return sum(weight.nbytes for weight in program.weights)


def check_weight_size(program: Program, container: str, kind: str = "protobuf") -> None:
    """Refuses a program whose weights do not fit into one message of 2 GiB."""
    size = weight_bytes(program)
    if size > PROTOBUF_LIMIT:
        raise TooLargeError(
            f"The weights take {size / 2**30:.2f} GiB, past the 2 GiB {kind} limit of "
            f"{container}. SavedModel and ONNX store weights apart and have no such limit."
        )
