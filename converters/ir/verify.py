"""Checks that a graph keeps the rules of the IR."""

from __future__ import annotations

from collections.abc import Sequence

from jaxcross.converters.ir.graph import BOOL, Block, Node, Type, Value, is_static, live_nodes
from jaxcross.converters.ir.loops import ScanParts, scan_op
from jaxcross.converters.ir.ops import OPS, InvalidError
from jaxcross.converters.ir.ops.declaring import require


def verify(block: Block) -> None:
    """Raises `InvalidError`, naming the node, unless every live op fits its declaration."""
    _verify(block, live_nodes(block.results), set())


def _verify(block: Block, live: set[Node], outer: set[Value]) -> None:
    seen = {*outer, *block.params}

    def check_reads(values: Sequence[Value]) -> None:
        for value in values:
            if value.const is None:
                require(value in seen, "a value is read before it is made")
            else:
                stored = value.const.shape, value.const.dtype
                require(stored == (value.shape, value.dtype), "a constant differs")

    for node in filter(live.__contains__, block.nodes):
        try:
            check_reads([*node.args, *node.sizes])
            require(_types(node.outs) == list(node.op.outs), "the results are not the op's")
            _CHECKS.get(node.op.name, _check_op)(node)
        except (InvalidError, TypeError, ValueError, LookupError) as error:
            operands = ", ".join(str(arg.type) for arg in node.args)
            place = f" from {node.source.line}" if node.source.line else ""
            raise InvalidError(f"{node.op.name}({operands}){place}: {error}") from error
        for inner in node.blocks:
            _verify(inner, live, seen)
        seen.update(node.outs)
    check_reads(block.results)


def _types(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def _check_op(node: Node) -> None:
    require(not node.blocks, "it cannot hold blocks")
    require(node.op.name in OPS, "there is no such op")
    definition, types = OPS[node.op.name], _types(node.args)
    require(not types or types[0].dtype.kind in definition.kinds, "it does not take this dtype")
    expected, found = definition.infer(node.op, *types), node.op.outs[0]
    if expected == found:
        return
    fits = expected.dtype == found.dtype and len(expected.shape) == len(found.shape)
    # JAX cannot always tell that two ways to write a symbolic size are equal.
    pairs = zip(expected.shape, found.shape, strict=False)
    fits = fits and all(a == b or not (is_static([a]) or is_static([b])) for a, b in pairs)
    require(fits, f"it gives {expected}, not {found}")


def _check_control_flow(node: Node) -> None:
    """Checks a `while` or `if`. Its blocks take its operands, except an `if`'s condition."""
    first, second = node.blocks
    flag, outs, given = [Type((), BOOL)], list(node.op.outs), _types(node.args)
    if node.op.name == "if":
        require(given[:1] == flag, "the condition is no bool scalar")
        require(_types(first.results) == outs, "a branch gives other types")
        given = given[1:]
    else:
        require(_types(first.results) == flag, "the condition is no bool scalar")
        require(given == outs, "the loop's operands and results differ")
    require(_types(second.results) == outs, "a block gives other types")
    require(_types(first.params) == given == _types(second.params), "a block takes other types")


def _check_scan(node: Node) -> None:
    scan = ScanParts.of(node)
    carry, stacked = _types(scan.carry), [Type((scan.length, *x.shape), x.dtype) for x in scan.rows]
    require(_types(scan.initial) == carry == _types(scan.next_carry), "the carry's types change")
    require(_types(scan.inputs) == stacked, "the body takes other rows")
    stated = scan_op(node.blocks[0], len(carry), scan.length).outs
    require(stated == node.op.outs, "the body gives other types")


_CHECKS = {"if": _check_control_flow, "scan": _check_scan, "while": _check_control_flow}
