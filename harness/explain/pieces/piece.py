"""Some operations of a graph, as a program of their own."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.ir.shape_specs import symbols_in
from jaxcross.converters.jax_compat import dimension_named, is_literal, spec
from jaxcross.converters.program import Program
from jaxcross.harness.explain.pieces import dims
from jaxcross.harness.explain.pieces.graph import (
    Atom,
    JaxprGraph,
    JaxprNode,
    Origin,
    numbered,
    symbols_in_params,
)
from jaxcross.harness.explain.pieces.replay import Replay, from_plain, plain_spec, to_plain
from jaxcross.harness.explain.pieces.values import Sample, Values
from jaxcross.harness.explain.pieces.wrappers import wrapper
from jaxcross.harness.explain.records import Cut


@dataclass(frozen=True)
class Piece:
    """Operations, with what they read from the rest of the graph and what they give it.

    Attributes:
        extra_inputs: The shapes of inputs that nothing reads. They carry the symbols that no
            other input shows, or give an input to a piece that has none.
        returns_inputs: Whether the inputs are returned after the outputs. A piece with no output or
            no input needs that, or TensorFlow would fold it away while converting.
        sizes: The symbols' values if the piece is static, and else None.
    """

    graph: JaxprGraph
    values: Values
    nodes: Sequence[JaxprNode]
    inputs: Sequence[int]
    extra_inputs: Sequence[tuple[Any, ...]]
    weights: Sequence[int]
    constants: Sequence[int]
    outputs: Sequence[Atom]
    constraints: Sequence[str]
    inside: Sequence[str]
    sizes: dims.Dims | None
    returns_inputs: bool

    @functools.cached_property
    def specs(self) -> list[jax.ShapeDtypeStruct]:
        """The shape and dtype of each input."""
        specs = [plain_spec(self.graph.avals[number]) for number in self.inputs]
        specs += [spec(shape, np.float32) for shape in self.extra_inputs]
        if self.sizes is None:
            return specs
        return [spec(dims.shape_at(each.shape, self.sizes), each.dtype) for each in specs]

    @property
    def samples(self) -> Sequence[Sample]:
        """The samples that the piece can take."""
        return [s for s in self.values.samples if self.sizes in (None, s.sizes)]

    def program(self, name: str) -> Program:
        """The piece as converters see it."""
        return Program(
            name,
            lambda weights, *inputs: self.apply(weights, inputs),
            [jax.device_put(self.values.fixed[number]) for number in self.weights],
            self.specs,
            [f"inputs[{index}]" for index in range(len(self.specs))],
            self.constraints,
            lambda: ([x.copy() for x in self.inputs_in(s)] for s in self.values.calibration),
        )

    def apply(self, weights: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
        """Runs the operations."""
        sizes = self.sizes or dims.read([s.shape for s in self.specs], [x.shape for x in inputs])
        given = [
            *zip(self.inputs, inputs, strict=False),
            *zip(self.weights, weights, strict=True),
            *((number, self.values.fixed[number]) for number in self.constants),
        ]

        def body() -> list[Any]:
            known = ((number, from_plain(x, self.graph.avals[number])) for number, x in given)
            replay = Replay(self.graph, known, sizes).run(self.nodes)
            return [
                *map(to_plain, replay.get(self.outputs)),
                *(inputs if self.returns_inputs else ()),
            ]

        run: Any = body
        for primitive in reversed(self.inside):
            run = functools.partial(wrapper(primitive), run)
        return list(run())

    def inputs_in(self, sample: Sample) -> Arrays:
        """The piece's inputs in a sample."""
        extra_inputs = [
            np.ones(dims.shape_at(shape, sample.sizes), np.float32) for shape in self.extra_inputs
        ]
        return [*(self.values.get(sample, number) for number in self.inputs), *extra_inputs]

    def outputs_in(self, sample: Sample) -> Arrays:
        """JAX's outputs in a sample."""
        return [
            np.asarray(y.val, y.aval.dtype) if is_literal(y) else self.values.get(sample, y)
            for y in self.outputs
        ] + (self.inputs_in(sample) if self.returns_inputs else [])


def cut_out(graph: JaxprGraph, values: Values, cut: Cut, row: Program) -> Piece:
    """The piece that a cut stands for. `row` is the program that the graph was traced from."""
    nodes = [graph.nodes[index] for index in cut.operations]
    whole = len(nodes) == len(graph.nodes) and not cut.scope.path
    if whole:  # The signature itself may matter.
        read, outputs = [*graph.inputs, *graph.constants], graph.outputs
    else:
        read, outputs = _boundary(graph, cut.operations)
    if cut.watched:
        outputs = [result_of(graph, graph.nodes[index]) for index in cut.watched]
    inputs, weights, constants = (
        graph.of_origin(read, origin) for origin in (Origin.INPUT, Origin.WEIGHT, Origin.CONSTANT)
    )
    extra_inputs, constraints = _signature([graph.avals[n].shape for n in inputs], nodes, row)
    if cut.inputs_only:
        nodes, outputs, weights, constants = [], [], [], []
    sizes = values.samples[0].sizes if cut.static else None
    if cut.static:
        extra_inputs, constraints = [] if inputs else [(1,)], []
    return Piece(
        graph,
        values,
        nodes,
        inputs,
        extra_inputs,
        weights,
        constants,
        outputs,
        constraints,
        cut.inside,
        sizes,
        returns_inputs=not outputs or not (inputs or whole),
    )


def _boundary(graph: JaxprGraph, operations: Sequence[int]) -> tuple[list[int], list[int]]:
    """The values that some operations read from the rest of the graph, and those they give it."""
    nodes, chosen = [graph.nodes[index] for index in operations], set(operations)
    made = [number for node in nodes for number in node.outputs]
    read = sorted({number for node in nodes for number in node.reads}.difference(made))
    others = (node for index, node in enumerate(graph.nodes) if index not in chosen)
    wanted = {n for node in others if graph.live.intersection(node.outputs) for n in node.reads}
    wanted.update(numbered(graph.outputs))
    return read, [number for number in made if number in wanted]


def result_of(graph: JaxprGraph, node: JaxprNode) -> int:
    """The value that stands for an operation: the first that is used."""
    return next((number for number in node.outputs if number in graph.live), node.outputs[0])


def _signature(
    shapes: Sequence[tuple[Any, ...]], nodes: Sequence[JaxprNode], row: Program
) -> tuple[list[tuple[Any, ...]], list[str]]:
    """The extra inputs and the constraints that a piece with these inputs needs."""
    needed = dims.symbols(shapes).union(*(symbols_in_params(node.equation) for node in nodes))
    for _ in row.constraints:  # A constraint brings in its other symbols, and they theirs.
        for names in map(symbols_in, row.constraints):
            needed.update(names if needed.intersection(names) else ())
    constraints = [rule for rule in row.constraints if needed.intersection(symbols_in(rule))]
    symbolic = (dim for each in row.input_specs for dim in each.shape if dims.is_symbolic(dim))
    like = next(symbolic, None)
    hidden = sorted(needed.difference(dims.readable_from(shapes)))
    extra_inputs: list[tuple[Any, ...]] = [(dimension_named(name, like),) for name in hidden]
    return extra_inputs if shapes or extra_inputs else [(1,)], constraints
