"""The last passes: they make symbolic sizes, and what loops and branches capture, explicit."""

from __future__ import annotations

from collections.abc import Sequence

from jaxcross.converters.ir.graph import (
    INT32,
    Block,
    Dim,
    Node,
    Op,
    Type,
    Value,
    is_static,
)
from jaxcross.converters.ir.ops import OPS
from jaxcross.converters.ir.sizes import Sizes
from jaxcross.converters.lowering.simplify import SimplifyingBuilder
from jaxcross.converters.passes.rewriting import Pass, Rewriter

_NAMES = {"mul": "small_mul", "floordiv": "floor_div"}


class SizeNodes(Sizes[Value]):
    """Evaluates dimensions to nodes, each an int32 vector of one element, in a block of its own."""

    def __init__(self, params: Sequence[Value]) -> None:
        super().__init__([param.shape for param in params])
        self._params, self.builder = params, SimplifyingBuilder()

    def number(self, value: int) -> Value:
        return self.builder.constant([value], INT32)

    def measure(self, index: int, axis: int) -> Value:
        return self.builder.call("size_of", Type((1,), INT32), self._params[index], axis=axis)

    def value(self, index: int) -> Value:
        return self.builder.reshape(self._params[index], (1,))

    def combine(self, operation: str, left: Value, right: Value) -> Value:
        if operation == "mod":  # Some runtimes compute a remainder in floats.
            whole = self.combine("mul", self.combine("floordiv", left, right), right)
            return self.combine("sub", left, whole)
        return self.builder.each(_NAMES.get(operation, operation), left, right)

    def vector(self, dims: Sequence[Dim]) -> Value:
        whole = Type((len(dims),), INT32)
        if is_static(dims):
            return self.builder.constant(list(map(int, dims)), INT32)
        return self.builder.call("concatenate", whole, *map(self.size, dims), dimension=0)

    def fill(self, node: Node) -> None:
        """Gives a node the vectors of the sizes that its op takes."""
        if not node.blocks and (wanted := OPS[node.op.name].sizes):
            node.sizes = tuple(map(self.vector, wanted(node.op, *(x.type for x in node.args))))


def _compute_sizes(old: Block) -> Block:
    block = Rewriter().rewritten(old)
    sizes = SizeNodes(block.params)

    for node in block.walk():
        sizes.fill(node)
    for node in sizes.builder.block.nodes:
        sizes.fill(node)
    block.nodes[:0] = sizes.builder.block.nodes
    return Rewriter().rewritten(block)


def free_values(outer: Sequence[Block]) -> list[Value]:
    """The values that these blocks, and those within them, capture from outside."""
    blocks = [*outer, *(inner for each in outer for node in each.walk() for inner in node.blocks)]
    own = {x for block in blocks for x in block.params}
    own.update(y for block in blocks for node in block.nodes for y in node.outs)
    read = [x for block in blocks for node in block.nodes for x in (*node.args, *node.sizes)]
    read += [y for block in blocks for y in block.results]
    return list(dict.fromkeys(x for x in read if x not in own and x.const is None))


class _Closer(Rewriter):
    """Closure conversion: what a loop's or branch's blocks capture becomes extra operands."""

    def step(self, node: Node) -> list[Value] | None:
        if not node.blocks or not (free := free_values(node.blocks)):
            return None
        is_loop = node.op.name == "while"
        for block in node.blocks:
            inner = {x: Value(x.type) for x in free}
            for each in block.nodes:
                each.args = tuple(inner.get(x, x) for x in each.args)
                each.sizes = tuple(inner.get(x, x) for x in each.sizes)
            block.params += inner.values()
            block.results = [inner.get(y, y) for y in block.results]
            block.results += inner.values() if is_loop and block is node.blocks[1] else ()
        self.block.nodes.pop()
        outs = (*node.op.outs, *(x.type for x in free if is_loop))
        return self.add_node(Op(node.op.name, outs), [*node.args, *free], node.blocks)[
            : len(node.outs)
        ]


SIZES = Pass("compute sizes", _compute_sizes)
CLOSE = Pass("pass loops and branches all that they read", lambda block: _Closer().rewritten(block))
