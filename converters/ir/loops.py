"""The layout of a `scan` node.

Its operands are the initial carry, and then at least one input with a row for each step. Its one
block takes the carry and a row of each input, and gives the next carry and a row of each output.
Its results are the last carry, and the outputs' rows stacked. A scan always runs forwards.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from jaxcross.converters.ir.graph import Block, Dim, Node, Op, Type, Value


def scan_op(body: Block, carried: int, length: Dim) -> Op:
    """The op that scans with this body, whose first `carried` parameters are the carry."""
    stacks = (Type((length, *y.shape), y.dtype) for y in body.results[carried:])
    return Op("scan", (*(x.type for x in body.params[:carried]), *stacks), {"carried": carried})


@dataclass(frozen=True)
class ScanParts:
    """The values of a `scan` node, by their roles.

    Attributes:
        initial: The operands that the carry starts from.
        inputs: The operands that have a row for each step.
        carry: The body's parameters for the carry.
        rows: The body's parameters for the rows of the inputs.
        next_carry: The body's results for the carry.
        output_rows: The body's results that are stacked.
    """

    initial: Sequence[Value]
    inputs: Sequence[Value]
    carry: Sequence[Value]
    rows: Sequence[Value]
    next_carry: Sequence[Value]
    output_rows: Sequence[Value]

    @staticmethod
    def of(node: Node) -> ScanParts:
        """Splits a scan's operands, and its body's parameters and results."""
        (body,), carried = node.blocks, node.op["carried"]
        lists = node.args, body.params, body.results
        return ScanParts(*(part for each in lists for part in (each[:carried], each[carried:])))

    @property
    def length(self) -> Dim:
        """The number of steps."""
        return self.inputs[0].shape[0]
