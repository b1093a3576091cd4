"""A piece as the source of a Python function."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from jaxcross.converters.jax_compat import (
    is_literal,
    key_generator,
    opened,
    scan_counts,
)
from jaxcross.harness.explain.pieces import dims
from jaxcross.harness.explain.pieces.api_calls import api_call
from jaxcross.harness.explain.pieces.bodies import bodies
from jaxcross.harness.explain.pieces.graph import Atom, JaxprGraph, JaxprNode, graph_of
from jaxcross.harness.explain.pieces.piece import Piece
from jaxcross.harness.explain.pieces.replay import is_key, to_plain
from jaxcross.harness.explain.pieces.wrappers import wrapper
from jaxcross.harness.explain.repro.expressions import ExpressionWriter, dimension
from jaxcross.harness.models.jaxprs.sources import source_line
from jaxcross.harness.models.jaxprs.structure import CALLS
from jaxcross.harness.verdicts.tolerance import Array
from jaxcross.reports.words import one_line

_WIDTH = 100


class FunctionWriter:
    """Writes `def model(weights, x0, ...)`.

    Args:
        scoped: Keeps the operations' module paths, which a converter may go by.

    Attributes:
        lines: The function's source.
        arrays: The arrays that the function reads as `data[NAME]`.
        inner_arrays: The part of `arrays` that comes from the bodies of loops and calls.
    """

    def __init__(self, piece: Piece, inlined: bool, scoped: bool = False) -> None:
        self._top, self._scoped = piece.graph, scoped
        self.lines: list[str] = []
        self.arrays: dict[str, Array] = {}
        self.inner_arrays: list[Array] = []
        self.expressions = ExpressionWriter(self._jaxpr)
        self._inlined, self._depth, self._counter = inlined, 0, itertools.count()
        self._callers: tuple[Any, ...] = ()
        self._model(piece)
        text = "\n".join(self.lines)
        unused = {name for name in re.findall(r"dim_\w+", text) if text.count(name) == 1}
        self.lines = [line for line in self.lines if line.split()[0] not in unused]

    def _model(self, piece: Piece) -> None:
        inputs = [f"x{index}" for index in range(len(piece.specs))]
        weights = [f"w{index}" for index in range(len(piece.weights))]
        names = dict(zip([*piece.weights, *piece.inputs], [*weights, *inputs], strict=False))
        names |= {number: self._array(piece.values.fixed[number]) for number in piece.constants}
        with self._function("model", ["weights", *inputs]):
            if weights:
                self._line(f"{_listed(weights)} = weights")
            readable = dims.readable_from([spec.shape for spec in piece.specs])
            for name, (index, axis, times, plus) in readable.items():
                size = f"x{index}.shape[{axis}]"
                size = f"({size} - {plus})" if plus else size
                self._line(f"dim_{name} = {size}{f' // {times}' if times != 1 else ''}")
            with contextlib.ExitStack() as stack:
                if piece.inside:
                    stack.enter_context(self._function("body", []))
                self._keys(piece.graph, names)
                outputs = self._block(piece.graph, piece.nodes, names, piece.outputs)
                plain = [
                    f"jax.random.key_data({name})" if is_key(piece.graph.aval(y).dtype) else name
                    for name, y in zip(outputs, piece.outputs, strict=True)
                ]
                self._line(f"return {_listed(plain + inputs if piece.returns_inputs else plain)}")
            if piece.inside:
                calls = [f"{wrapper(primitive).__name__}(" for primitive in piece.inside]
                self._line(f"return {'lambda: '.join(calls)}body{')' * len(calls)}")

    def _keys(self, graph: JaxprGraph, names: dict[int, str]) -> None:
        """Writes the lines that make random keys from their data."""
        for number, name in names.items():
            if is_key(dtype := graph.avals[number].dtype):
                names[number] = self._name("key")
                wrapped = f"jax.random.wrap_key_data({name}, impl={key_generator(dtype).name!r})"
                self._line(f"{names[number]} = {wrapped}")

    def _block(
        self,
        graph: JaxprGraph,
        nodes: Sequence[JaxprNode],
        known: Mapping[int, str],
        wanted: Sequence[Atom],
    ) -> list[str]:
        """Writes the operations, and returns the expressions for `wanted`."""
        names, previous = dict(known), ""

        def as_text(atom: Atom) -> str:
            if not is_literal(atom):
                return names[atom]
            if np.ndim(atom.val):
                return self._array(np.asarray(atom.val))
            return self.expressions.scalar(atom.val, atom.aval.dtype)

        for node in nodes:
            if (line := source_line(node.chain)) and line != previous:
                self._line(f"# {one_line(previous := line)}")
            operands, results = list(map(as_text, node.inputs)), self._names(len(node.outputs))
            self._callers = (*node.callers, node.equation)
            module = str(node.name_stack) if self._scoped and graph is self._top else ""
            scope = f"with jax.named_scope({module!r}):"
            with self._indented(scope) if module else contextlib.nullcontext():
                self._line(self._statement(node, operands, results))
            names.update(zip(node.outputs, results, strict=True))
        return list(map(as_text, wanted))

    def _statement(self, node: JaxprNode, operands: list[str], results: list[str]) -> str:
        params, target = node.equation.params, _listed(results)
        if call := api_call(node.equation):
            function, arguments = self.expressions.api_call(call, operands)
            if len(results) > 1:
                return f"{target} = jax.tree.leaves({function}({', '.join(arguments)}))"
            return self._wrapped(f"{results[0]} = {function}", arguments)
        if node.name == "scan":
            return self._scan(node, operands, results)
        # Under `vmap` the condition is an array, which only the primitive itself takes.
        if node.name == "while" and not params["cond_jaxpr"].out_avals[0].shape:
            split, start = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
            body, test = bodies(node)
            condition = self._define(test, operands[:split], [len(results)], "{}[0]")
            step = self._define(body, operands[split:start], [len(results)])
            return f"{target} = lax.while_loop({condition}, {step}, {_listed(operands[start:])})"
        if node.name == "cond":
            branches = [self._define(branch, operands[1:], []) for branch in bodies(node)]
            return f"{target} = lax.switch({operands[0]}, {_listed(branches)})"
        if node.name in CALLS:
            function = self._define(bodies(node)[0], [], [len(operands)])
            transform = wrapper(node.name).__name__.removeprefix("in_")
            return f"{target} = jax.{transform}({function})({_listed(operands)})"
        target = target if node.equation.primitive.multiple_results else results[0]
        function, arguments = self.expressions.call(node.equation, operands)
        return self._wrapped(f"{target} = {function}", arguments)

    def _wrapped(self, start: str, arguments: Sequence[str]) -> str:
        """A call on one line or, if that is long, with a line for each argument."""
        indent, line = "\n" + "    " * self._depth, f"{start}({', '.join(arguments)})"
        if len(indent + line) <= _WIDTH:
            return line
        return f"{start}({''.join(f'{indent}    {argument},' for argument in arguments)}{indent})"

    def _scan(self, node: JaxprNode, operands: list[str], results: list[str]) -> str:
        params = node.equation.params
        fixed, carried = scan_counts(params, len(operands))
        carry, rows = operands[fixed:][:carried], operands[fixed + carried :]
        step = self._define(params["jaxpr"], operands[:fixed], [carried, len(rows)], split=carried)
        # `lax.scan` takes a symbolic length only from the rows.
        names = ("reverse", "unroll") if rows else ("length", "reverse", "unroll")
        options = ", ".join(f"{name}={self.expressions.value(params[name])}" for name in names)
        target = f"{_listed(results[:carried])}, {_listed(results[carried:])}"
        return f"{target} = lax.scan({step}, {_listed(carry)}, {_listed(rows)}, {options})"

    def _define(
        self,
        jaxpr: Any,
        fixed: Sequence[str],
        lists: Sequence[int],
        returned: str = "{}",
        split: int | None = None,
    ) -> str:
        """Writes a body as a function, and returns its name.

        Args:
            fixed: The body's first arguments, which the function takes from the enclosing one.
            lists: The function's parameters are lists of this many further arguments.
            split: Makes it return two lists, the first of this length.
        """
        callers, name = self._callers, self._name("f")
        graph = graph_of(jaxpr, self._inlined, (), callers)
        groups = {self._name("args"): self._names(size) for size in lists}
        names = dict(zip(graph.inputs, itertools.chain(fixed, *groups.values()), strict=True))
        constants = {number: np.asarray(to_plain(x)) for number, x in graph.constants.items()}
        self.inner_arrays += constants.values()
        with self._function(name, list(groups)):
            for parameter, group in groups.items():
                self._line(f"{_listed(group)} = {parameter}")
            inner = {number: self._array(array) for number, array in constants.items()}
            self._keys(graph, inner)
            outputs = self._block(graph, graph.nodes, names | inner, graph.outputs)
            parts = [outputs] if split is None else [outputs[:split], outputs[split:]]
            self._line(f"return {returned.format(', '.join(map(_listed, parts)))}")
        self._callers = callers
        return name

    def _jaxpr(self, jaxpr: Any) -> str:
        avals = [variable.aval for variable in opened(jaxpr)[0].invars]
        specs = [
            f"jax.ShapeDtypeStruct({_listed(list(map(dimension, a.shape)))}, jnp.{a.dtype})"
            for a in avals
        ]
        traced = f"jax.make_jaxpr({self._define(jaxpr, [], [len(avals)])})({_listed(specs)})"
        return f"{traced}.jaxpr" if opened(jaxpr)[0] is jaxpr else traced

    def _array(self, array: Array) -> str:
        name = f"c{len(self.arrays)}"
        self.arrays[name] = array
        return f'data["{name}"]'

    def _function(self, name: str, parameters: Sequence[str]) -> AbstractContextManager[None]:
        return self._indented(f"def {name}({', '.join(parameters)}):")

    @contextlib.contextmanager
    def _indented(self, opening: str) -> Iterator[None]:
        self._line(opening)
        self._depth += 1
        yield
        self._depth -= 1

    def _line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    def _name(self, stem: str) -> str:
        return f"{stem}{next(self._counter)}"

    def _names(self, count: int) -> list[str]:
        return [self._name("v") for _ in range(count)]


def _listed(items: Sequence[str]) -> str:
    return f"[{', '.join(items)}]"
