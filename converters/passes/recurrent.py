"""Recognises a scan that is an LSTM or a GRU. Its input projection has already been hoisted."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxcross.converters.ir.graph import FLOAT32, Array, Block, Node, Op, Type, Value
from jaxcross.converters.ir.loops import ScanParts
from jaxcross.converters.lowering.rules.recurrent import checked_layer
from jaxcross.converters.lowering.target import Target
from jaxcross.converters.lowering.tracing import TargetBuilder
from jaxcross.converters.passes import gates
from jaxcross.converters.passes.gates import Affine, AffineReader, NoMatchError, Units, expect
from jaxcross.converters.passes.rewriting import Pass, Rewriter
from jaxcross.converters.passes.stacking import is_never_empty


@dataclass(frozen=True)
class _Cell:
    """A recognised cell.

    Attributes:
        state: The indices in the carry of the hidden state and, for an LSTM, of the cell.
        gates: What each gate adds up, in ONNX's order.
        reset_bias: For a GRU that resets after the product, the bias that is reset with it.
    """

    name: str
    state: Sequence[int]
    gates: Sequence[Affine]
    reset_bias: Array | None = None


def _gate_and_tanh(product: frozenset[Units]) -> tuple[Units, Units, Units]:
    """Matches `gate * tanh(x)`. Returns the gate, the tanh and x."""
    expect(len(product) == 2)
    for gate, other in itertools.permutations(product):
        if x := gates.tanh_input(other):
            return gate, other, x
    raise NoMatchError


def _lstm(reader: AffineReader, scan: ScanParts, hidden: int) -> _Cell:
    """Matches `c = forget * c + entry * tanh(new)` and `h = output * tanh(c)`."""
    c, next_c = (Units.last(values[1 - hidden]) for values in (scan.carry, scan.next_carry))
    of_h, of_c = map(gates.polynomial_of, (Units.last(scan.next_carry[hidden]), next_c))
    expect(list(of_h.values()) == [1] and list(of_c.values()) == [1, 1])
    output, _, shown = _gate_and_tanh(*of_h)
    added, kept = sorted(of_c, key=lambda product: c in product)
    expect(shown == next_c and c in kept and len(kept) == 2)
    (entry, _, new), (forget,) = _gate_and_tanh(added), kept - {c}
    sums = [reader.read_gate(gate) for gate in (entry, output, forget)]
    return _Cell("lstm", (hidden, 1 - hidden), [*sums, reader.read(new)])


def _gru(reader: AffineReader, scan: ScanParts) -> _Cell:
    """Matches `h = keep * h + (1 - keep) * tanh(new)`, or the same with `1 - keep` as the gate."""
    h, terms = Units.last(scan.carry[0]), gates.polynomial_of(Units.last(scan.next_carry[0]))
    gated = [product for product in terms if len(product) == 2 and h not in product]
    expect(len(gated) == 1)
    (gate, tanh, new), sign = _gate_and_tanh(gated[0]), -terms[gated[0]]
    alone = frozenset({tanh if sign > 0 else h})
    expect(abs(sign) == 1 and terms == {gated[0]: -sign, frozenset({gate, h}): sign, alone: 1})
    total = reader.read(new)
    products = [*total.scaled, *(x for x in total.weights if x.value.made_by("mul"))]
    for product in products:
        with contextlib.suppress(NoMatchError):
            reset, candidate, bias = _with_reset(reader, h, total, product)
            return _Cell("gru", (0,), [reader.read_gate(gate) * sign, reset, candidate], bias)
    raise NoMatchError


def _with_reset(
    reader: AffineReader, h: Units, total: Affine, product: Units
) -> tuple[Affine, Affine, Array | None]:
    """Reads `product`, a term of `total`, as the reset gate times the state or its projection.

    Returns the reset gate's sum, `total` as it would be without that gate, and the reset bias.
    """
    if (node := product.value.made_by("mul")) is None:
        raise NoMatchError
    factors = map(product.operand, node.args)
    other, gate = sorted(factors, key=gates.is_sigmoid)
    reset = reader.read_gate(gate)
    expect(h not in total.weights)
    if product in total.weights:
        expect(other == h)
        weights = {h if x == product else x: matrix for x, matrix in total.weights.items()}
        return reset, replace(total, weights=weights), None
    own = reader.read(other)
    expect(total.scaled == {product: 1} and list(own.weights) == [h])
    return reset, Affine(total.bias, {**total.weights, **own.weights}, own.scaled), own.bias


def _cell_of(scan: ScanParts) -> _Cell:
    expect(len(scan.carry) in (1, 2) and len({x.type for x in scan.carry}) == 1)
    expect(scan.carry[0].dtype == FLOAT32)
    inputs = dict(zip(scan.rows, scan.inputs, strict=True))
    reader = AffineReader(inputs, Units.last(scan.carry[0]).count)
    if len(scan.carry) == 1:
        return _gru(reader, scan)
    with contextlib.suppress(NoMatchError):
        return _lstm(reader, scan, 0)
    return _lstm(reader, scan, 1)


class _Recogniser(Rewriter, TargetBuilder):
    def step(self, node: Node) -> list[Value] | None:
        if node.op.name != "scan" or not is_never_empty(node):
            return None
        try:
            return self._layer(node, _cell_of(ScanParts.of(node)))
        except NoMatchError:
            return None

    def _layer(self, node: Node, cell: _Cell) -> list[Value]:
        scan = ScanParts.of(node)
        h = Units.last(scan.carry[cell.state[0]])
        next_h = Units.last(scan.next_carry[cell.state[0]])
        expect(all(Units.last(y) == next_h for y in scan.output_rows))
        units, batch, sources = h.count, h.value.size // h.count, _sources(node, cell, h)
        rows = [self.reshape(self._matrix(x), (scan.length, batch, x.count)) for x in sources]
        features = Type((scan.length, batch, sum(x.count for x in sources)), FLOAT32)
        args = [
            self.call("concatenate", features, *rows, dimension=2),
            *(self.dense(array, FLOAT32) for array in _weights(cell, sources, h)),
            *(self.reshape(scan.initial[index], (batch, units)) for index in cell.state),
        ]
        outs = Type((scan.length, batch, units), FLOAT32), *(x.type for x in args[5:])
        op = Op(cell.name, outs, {"resets_after": cell.reset_bias is not None})
        hidden, *cells = self.expand(checked_layer, op, args)
        last = self.slice(hidden, 0, scan.length - 1, scan.length)
        finals = dict(zip(cell.state, (last, *cells), strict=True))
        return [self.reshape(finals.get(i, hidden), y.shape) for i, y in enumerate(node.outs)]

    def _matrix(self, x: Units) -> Value:
        """Computes the matrix that `x` describes, with any axes for its rows."""
        others = [axis for axis in range(len(x.value.shape)) if axis != x.axis]
        y = self.transpose(x.value, (*others, x.axis))
        for move in x.moves:
            y = self.reshape(y, (*move.shape, x.count))
            if move.name == "rev":
                y = self.call("rev", y.type, y, dimensions=move.axes)
            else:
                y = self.transpose(y, (*move.axes, len(move.axes)))
        return y


def _sources(node: Node, cell: _Cell, h: Units) -> list[Units]:
    """The inputs that every gate reads beside the state, all computed ahead of the scan."""
    sources = [x for x in cell.gates[0].weights if x != h]
    expect(sources and all(set(g.weights) == {h, *sources} and not g.scaled for g in cell.gates))
    (body,), rows = node.blocks, ScanParts.of(node).length * (h.value.size // h.count)
    within = {*body.params, *(y for each in body.nodes for y in each.outs)}
    expect(all(x.value not in within and x.value.size == rows * x.count for x in sources))
    return sources


def _weights(cell: _Cell, sources: Sequence[Units], h: Units) -> list[Array]:
    """The weights of the inputs and of the state, and both biases, as the kernel takes them."""
    biases = [gate.bias for gate in cell.gates] + [np.zeros(h.count)] * len(cell.gates)
    if cell.reset_bias is not None:
        biases[-1] = cell.reset_bias
    matrices = (
        np.block([[g.weights[x].T for x in xs] for g in cell.gates]) for xs in (sources, [h])
    )
    arrays = [*matrices, np.concatenate(biases)]
    expect(all(np.isfinite(array).all() for array in arrays))
    return arrays


def _recognise(target: Target, block: Block) -> Block:
    has_scan = any(node.op.name == "scan" for node in block.walk())
    return _Recogniser(target).rewritten(block) if has_scan else block


def recognising(target: Target) -> Pass:
    """Makes the pass, for a target that has both kernels."""
    return Pass("recognise LSTM and GRU", functools.partial(_recognise, target))
