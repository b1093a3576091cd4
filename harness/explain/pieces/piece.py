"""Some operations of a graph, as a program of their own."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.jax_compat import dimension_named, is_literal, spec
from jaxcross.converters.program import Program
from jaxcross.harness.explain.pieces import dims
from jaxcross.harness.explain.pieces.graph import (
    Atom,
    Graph,
    Node,
    Origin,
    numbered,
    symbols_in_params,
)
from jaxcross.harness.explain.pieces.replay import Replay, from_plain, plain_spec, to_plain
from jaxcross.harness.explain.pieces.values import Sample, Values
from jaxcross.harness.explain.pieces.wrappers import wrapper
from jaxcross.harness.explain.records import Cut
from jaxcross.harness.models.sizes import symbols_in


@dataclass(frozen=True)
class Piece:
    """Operations, with what they read from the rest of the graph and what they give it.

    Attributes:
        spare: The shapes of further inputs, which nothing reads. They make known the symbols
            that no other input shows, or give a piece that reads no input one.
        echoes: Whether it returns its inputs after its outputs: if it has no output, or reads no
            input. TensorFlow would run such a piece while converting, as it does not the model.
        sizes: The symbols' values if the piece is static, and else None.
    """

    graph: Graph
    values: Values
    nodes: Sequence[Node]
    inputs: Sequence[int]
    spare: Sequence[tuple[Any, ...]]
    weights: Sequence[int]
    constants: Sequence[int]
    outputs: Sequence[Atom]
    constraints: Sequence[str]
    inside: Sequence[str]
    sizes: dims.Dims | None
    echoes: bool

    @functools.cached_property
    def specs(self) -> list[jax.ShapeDtypeStruct]:
        """The shape and dtype of each input."""
        specs = [plain_spec(self.graph.avals[number]) for number in self.inputs]
        specs += [spec(shape, np.float32) for shape in self.spare]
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
            return [*map(to_plain, replay.get(self.outputs)), *(inputs if self.echoes else ())]

        run: Any = body
        for primitive in reversed(self.inside):
            run = functools.partial(wrapper(primitive), run)
        return list(run())

    def inputs_in(self, sample: Sample) -> Arrays:
        """The piece's inputs in a sample."""
        spare = [np.ones(dims.shape_at(shape, sample.sizes), np.float32) for shape in self.spare]
        return [*(self.values.get(sample, number) for number in self.inputs), *spare]

    def outputs_in(self, sample: Sample) -> Arrays:
        """JAX's outputs in a sample."""
        return [
            np.asarray(y.val, y.aval.dtype) if is_literal(y) else self.values.get(sample, y)
            for y in self.outputs
        ] + (self.inputs_in(sample) if self.echoes else [])


def cut_out(graph: Graph, values: Values, cut: Cut, row: Program) -> Piece:
    """The piece that a cut stands for. `row` is the program that the graph was traced from."""
    nodes, chosen = [graph.nodes[index] for index in cut.operations], set(cut.operations)
    made = [number for node in nodes for number in node.outputs]
    whole = len(nodes) == len(graph.nodes) and not cut.scope.path
    if whole:  # The signature itself may matter.
        read, outputs = [*graph.inputs, *graph.constants], graph.outputs
    else:
        read = sorted({number for node in nodes for number in node.reads}.difference(made))
        others = (node for index, node in enumerate(graph.nodes) if index not in chosen)
        wanted = {n for node in others if graph.live.intersection(node.outputs) for n in node.reads}
        wanted.update(numbered(graph.outputs))
        outputs = [number for number in made if number in wanted]
    if cut.watched:
        outputs = [result_of(graph, graph.nodes[index]) for index in cut.watched]
    inputs, weights, constants = (
        [number for number in read if graph.origins[number] is origin]
        for origin in (Origin.INPUT, Origin.WEIGHT, Origin.CONSTANT)
    )
    spare, constraints = _signature([graph.avals[n].shape for n in inputs], nodes, row)
    if cut.hollow:
        nodes, outputs, weights, constants = [], [], [], []
    sizes = values.samples[0].sizes if cut.static else None
    if cut.static:
        spare, constraints = [] if inputs else [(1,)], []
    return Piece(
        graph,
        values,
        nodes,
        inputs,
        spare,
        weights,
        constants,
        outputs,
        constraints,
        cut.inside,
        sizes,
        echoes=not outputs or not (inputs or whole),
    )


def result_of(graph: Graph, node: Node) -> int:
    """The value that stands for an operation: the first that is used."""
    return next((number for number in node.outputs if number in graph.live), node.outputs[0])


def _signature(
    shapes: Sequence[tuple[Any, ...]], nodes: Sequence[Node], row: Program
) -> tuple[list[tuple[Any, ...]], list[str]]:
    """The spare inputs and the constraints that a piece with these inputs needs."""
    needed = dims.symbols(shapes).union(*(symbols_in_params(node.equation) for node in nodes))
    for _ in row.constraints:  # A constraint brings in its other symbols, and they theirs.
        for names in map(symbols_in, row.constraints):
            needed.update(names if needed.intersection(names) else ())
    constraints = [rule for rule in row.constraints if needed.intersection(symbols_in(rule))]
    symbolic = (dim for each in row.input_specs for dim in each.shape if dims.is_symbolic(dim))
    like = next(symbolic, None)
    hidden = sorted(needed.difference(dims.readable_from(shapes)))
    spare: list[tuple[Any, ...]] = [(dimension_named(name, like),) for name in hidden]
    return spare if shapes or spare else [(1,)], constraints
