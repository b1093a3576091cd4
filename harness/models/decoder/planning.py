"""Decides what a decoding step computes, and what it reads from its cache.

A forward sweep finds the axes that run over the batch and the positions. A backward sweep then asks
of each value at which positions it is needed. The logits are needed at the new tokens, and a sum
over positions needs its operands at every place of the cache. A value of single tokens that is
needed there is a key or a value of attention, and is cached.
"""

from __future__ import annotations

import enum
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import jax.numpy as jnp

from jaxcross.harness.models.decoder.graph import Graph, NotDerivableError, TraceNode
from jaxcross.harness.models.decoder.layouts import (
    Axis,
    Layout,
    Role,
    plain,
    renamed,
    reshaped,
    roles_of,
    shape_of,
)
from jaxcross.harness.models.decoder.subscripts import (
    ELEMENTWISE,
    REDUCTIONS,
    SCATTERS,
    Subscripts,
    subscripts_of,
)

_MIXES = "mixes positions, and is not attention"


class Way(enum.Enum):
    """How a decoding step gets a value."""

    TOKENS = enum.auto()
    TABLE = enum.auto()  # Looked up by position, since it does not depend on the tokens.
    COMPUTED = enum.auto()
    CACHED = enum.auto()  # Its operand holds the same node at the new tokens.
    COUNTED = enum.auto()  # A running count. Its operand is at every place of the cache.
    SAME = enum.auto()  # Its operand, under another layout.


@dataclass(frozen=True)
class StepValue:
    """A node at the positions that a layout names."""

    node: TraceNode
    layout: Layout


@dataclass(frozen=True)
class Instruction:
    """One value of a decoding step."""

    value: StepValue
    way: Way
    operands: tuple[StepValue, ...] = ()


@dataclass(frozen=True)
class StepPlan:
    """A decoding step.

    Attributes:
        layouts: The roles of each node that depends on the tokens, in the trace.
        sizes: The size of each role in the trace. A batch of one has no role in any layout.
        instructions: Each follows those of its operands. The last gives the logits.
        row_ops: The nodes that sort or index the tokens, as a mixture of experts does to route
            them. Only the comparison with the forward pass shows that they restore the order.
    """

    graph: Graph
    layouts: Mapping[TraceNode, Layout]
    sizes: Mapping[Role, int]
    instructions: list[Instruction]
    row_ops: list[TraceNode]


def plan_of(graph: Graph) -> StepPlan:
    """Plans the decoding step of a graph, or raises `NotDerivableError`."""
    planner = _Planner(graph)
    for node in graph.nodes:
        if node.from_tokens and node is not graph.tokens:
            planner.layouts[node] = planner.layout_of(node)
    instructions = list(planner.backwards())[::-1]
    return StepPlan(graph, planner.layouts, planner.sizes, instructions, planner.row_ops)


class _Planner:
    def __init__(self, graph: Graph) -> None:
        batch, length = graph.tokens.shape
        self.graph, self.row_ops = graph, list[TraceNode]()
        self.sizes = {Role.BATCH: batch} | dict.fromkeys((Role.TIME, Role.KEYS, Role.ROWS), length)
        self.tokens: Layout = ((Role.BATCH if batch > 1 else 1,), (Role.TIME,))
        self.layouts: dict[TraceNode, Layout] = {graph.tokens: self.tokens}

    def layout_of(self, node: TraceNode) -> Layout:
        """A node's layout, from those of its operands."""
        if node.name == "reshape" and node.params["dimensions"] is None:
            return self._reshaped(node, self.layouts[node.operands[0]], node.shape)
        axes, crossed = self._axes(node)
        layout = tuple(axes.get(axis, (size,)) for axis, size in enumerate(node.shape))
        summed = [axis for subscript, axis in axes.items() if subscript < 0]
        if not crossed and (not summed or _may_attend(node, layout, summed)):
            return layout
        if (with_sinks := self._with_sinks(node, layout, crossed)) is not None:
            return with_sinks
        if self._counts(node):
            return self.layouts[node.operands[0]]
        if (routed := self._routed(node, layout, [*crossed, *summed])) is not None:
            self.row_ops.append(node)
            return routed
        raise NotDerivableError.at(node, _MIXES)

    def _axes(self, node: TraceNode) -> tuple[dict[int, Axis], list[Axis]]:
        """The operands' axes that have roles: by subscript, and those that have none."""
        axes, crossed = dict[int, Axis](), list[Axis]()
        for x, subscripts in zip(node.operands, subscripts_of(node), strict=True):
            for axis, subscript in zip(self.layouts.get(x, ()), subscripts, strict=False):
                if not roles_of(axis):
                    continue
                if subscript is None:
                    crossed.append(axis)
                elif axes.setdefault(subscript, axis) != axis:
                    raise NotDerivableError.at(node, _MIXES)
        return axes, crossed

    def _reshaped(self, node: TraceNode, layout: Layout, shape: tuple[int, ...]) -> Layout:
        if (found := reshaped(layout, shape, self.sizes)) is None:
            raise NotDerivableError.at(node, "splits the positions into blocks")
        return found

    def _with_sinks(self, node: TraceNode, layout: Layout, crossed: list[Axis]) -> Layout | None:
        """The layout of a node that adds columns to attention's scores, or drops them again."""
        if Role.TIME not in roles_of(*layout):
            return None
        if node.name == "concatenate" and crossed == [(Role.TIME,)]:
            axis, role = node.params["dimension"], Role.SINKS
        elif node.name == "slice" and crossed == [(Role.SINKS,)]:
            axis, role = self.layouts[node.operands[0]].index(crossed[0]), Role.TIME
        else:
            return None
        if self.sizes.setdefault(role, node.shape[axis]) != node.shape[axis]:
            return None
        return (*layout[:axis], (role,), *layout[axis + 1 :])

    def _counts(self, node: TraceNode) -> bool:
        """Whether a node counts tokens so far, as positions that skip padding do."""
        if node.name != "cumsum" or node.params["reverse"]:
            return False
        axis = self.layouts[node.operands[0]][node.params["axis"]]
        return axis == (Role.TIME,) and node.aval.size == self.graph.tokens.aval.size

    def _routed(self, node: TraceNode, layout: Layout, crossed: list[Axis]) -> Layout | None:
        """The layout of a node that sorts the tokens, or reads or writes them at chosen rows."""
        if node.name == "sort":
            return self.layouts.get(node.operands[0])
        if node.name not in ("gather", *SCATTERS) or not node.operands[1].from_tokens:
            return None
        if node.name == "gather":
            return layout
        if (own := self.layouts.get(node.operands[0])) and roles_of(*own):
            return own
        numbers = node.params["dimension_numbers"]
        return self._by_size(layout, numbers.scatter_dims_to_operand_dims, crossed)

    def _by_size(self, layout: Layout, indexed: tuple[int, ...], rows: list[Axis]) -> Layout:
        """Gives the indexed axes of a table the roles of those rows that are as many."""
        axes = list(layout)
        for row in rows:
            for place in indexed:
                for axis in (row, tuple(roles_of(row))):
                    if axes[place] == shape_of((axis,), self.sizes):
                        axes[place] = axis
                if set(roles_of(row)) <= set(roles_of(*axes)):
                    break
        return tuple(axes)

    def backwards(self) -> Iterator[Instruction]:
        """Yields the instructions, from the logits to the tokens."""
        logits = self.graph.nodes[-1]
        whole = (*self.tokens, logits.shape[2:])
        if self.layouts.get(logits) != whole:
            raise NotDerivableError.because("the logits are not [batch, positions, vocabulary]")
        wanted = defaultdict[TraceNode, dict[Layout, None]](dict, {logits: {whole: None}})
        for node in reversed(self.graph.nodes):
            layouts = wanted[node]
            while layouts:  # A value at the new tokens is last, since the others may need it.
                layout = max(layouts, key=lambda x: bool({Role.KEYS, Role.ROWS} & {*roles_of(*x)}))
                del layouts[layout]
                yield (instruction := self._instruction(StepValue(node, layout)))
                for operand in instruction.operands:
                    wanted[operand.node][operand.layout] = None

    def _instruction(self, value: StepValue) -> Instruction:
        node, roles = value.node, roles_of(*value.layout)
        if not node.from_tokens:
            return Instruction(value, Way.TABLE)
        if Role.ROWS in roles and node.name != "concatenate":
            new = StepValue(node, renamed(value.layout, Role.ROWS, Role.TIME))
            return Instruction(value, Way.SAME, (new,))
        if Role.KEYS in roles and Role.TIME not in roles and not _only_moves(node):
            new = StepValue(node, renamed(value.layout, Role.KEYS, Role.TIME))
            return Instruction(value, Way.CACHED, (new,))
        if node is self.graph.tokens:
            return Instruction(value, Way.TOKENS)
        if self._counts(node):
            counted = StepValue(node.operands[0], renamed(value.layout, Role.TIME, Role.KEYS))
            return Instruction(value, Way.COUNTED, (counted,))
        operands = tuple(map(StepValue, node.operands, self._operand_layouts(value)))
        for operand in operands:
            if len(own := roles_of(*operand.layout)) > len(set(own)):
                raise NotDerivableError.at(node, _MIXES)
        return Instruction(value, Way.COMPUTED, operands)

    def _operand_layouts(self, value: StepValue) -> list[Layout]:
        node, layout = value.node, value.layout
        if node.name == "reshape" and node.params["dimensions"] is None:
            return [self._reshaped(node, layout, node.operands[0].shape)]
        if node in self.row_ops or self._looks_up_rows(node):
            return [renamed(each, Role.TIME, Role.ROWS) for each in self._rows(node)]
        return self._by_subscripts(value)

    def _by_subscripts(self, value: StepValue) -> list[Layout]:
        """The operands' layouts. The positions that a node sums over are those of the keys."""
        node, layout = value.node, value.layout
        (own, crossed), subscripts = self._axes(node), subscripts_of(node)
        summed = {n: renamed((own[n],), Role.TIME, Role.KEYS)[0] for n in own if n < 0}
        lost = {n for n, axis in enumerate(layout) if roles_of(axis)}.difference(*subscripts)
        is_pooled = summed and Role.TIME not in roles_of(*layout)
        if is_pooled or (lost and not crossed and node.name != "broadcast_in_dim"):
            raise NotDerivableError.at(node, _MIXES)
        axes = summed | dict(enumerate(layout))
        return [
            self._with_batch(value, x, self._wanted(x, each, axes))
            for x, each in zip(node.operands, subscripts, strict=True)
        ]

    def _wanted(self, x: TraceNode, subscripts: Subscripts, axes: Mapping[int, Axis]) -> Layout:
        """An operand's layout. Positions that have no subscript are keys, next to their sinks."""
        own = renamed(self.layouts.get(x, plain(x.shape)), Role.TIME, Role.KEYS)
        pairs = zip(subscripts, own, strict=True)
        return tuple(axis if n is None else axes.get(n, axis) for n, axis in pairs)

    def _with_batch(self, value: StepValue, x: TraceNode, layout: Layout) -> Layout:
        """Adds the batch to a table of positions, since each text has positions of its own."""
        roles = roles_of(*layout)
        if x.from_tokens or not roles or Role.BATCH in roles or self.sizes[Role.BATCH] == 1:
            return layout
        if value.node.name not in ELEMENTWISE:
            raise NotDerivableError.at(value.node, "reads a table that has no axis for the batch")
        pairs = zip(layout, value.layout, strict=True)
        return tuple(whole if Role.BATCH in whole else own for own, whole in pairs)

    def _looks_up_rows(self, node: TraceNode) -> bool:
        """Whether a node takes row numbers, such as `repeat(arange(n), k)`, in a sorted order."""
        if node.name != "gather" or not self.row_ops:
            return False
        x = node.operands[0]
        is_numbers = not (x.from_tokens or x.from_weights or jnp.issubdtype(x.aval, jnp.inexact))
        return is_numbers and math.prod(x.shape) == math.prod(node.shape) == node.shape[0]

    def _rows(self, node: TraceNode) -> list[Layout]:
        """The layouts of the operands of a node that sorts or indexes the tokens."""
        own, axes = self.layouts[node], self._axes(node)[0]
        layouts = [
            self.layouts.get(x) or self._wanted(x, subscripts, axes)
            for x, subscripts in zip(node.operands, subscripts_of(node), strict=True)
        ]
        if node.name == "sort":
            return [own] * len(layouts)
        return layouts if node.name == "gather" and node in self.row_ops else [own, *layouts[1:]]


def _may_attend(node: TraceNode, layout: Layout, summed: list[Axis]) -> bool:
    """Whether a node sums over keys. A mask may not yet show which of its axes has the queries."""
    if roles_of(*summed) not in ([Role.TIME], [Role.SINKS]):
        return False
    is_product = node.name == "dot_general" and Role.TIME in roles_of(*layout)
    return is_product or node.name in REDUCTIONS


def _only_moves(node: TraceNode) -> bool:
    """Whether a node moves or repeats whole heads, so that its operand is the one to cache."""
    if node.name == "reshape":
        return node.shape[-1:] == node.operands[0].shape[-1:]
    return node.name in ("broadcast_in_dim", "tile", "transpose")
