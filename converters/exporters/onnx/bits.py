"""Writes the rotation of an int32's bits, in which Threefry spends most of its time."""

from __future__ import annotations

import numpy as np

from jaxcross.converters.exporters.onnx.graph import OnnxGraph
from jaxcross.converters.ir.graph import INT32, Node

_EXACT_BITS = 24  # OpenVINO 2026.5 divides and shifts integers as float32, which has this many.
_PROBE = 0xA5A5A505


def _word(g: OnnxGraph, bits: int) -> str:
    return g.constant(np.uint32(bits).view(INT32), INT32)


def _shifted(g: OnnxGraph, x: str, bits: int) -> str:
    """Shifts right logically. BitShift takes only unsigned integers."""
    amount = g.constant(bits, np.uint32)
    return g.cast(g.add("BitShift", g.cast(x, np.uint32), amount, direction="RIGHT"), INT32)


def _divided(g: OnnxGraph, x: str, bits: int) -> str:
    """Shifts right logically by exact divisions, each of no more bits than a float32 has."""
    kept, divisor = 2**32 - 2**bits, _word(g, 2**bits)
    high = kept & -(2 ** (32 - _EXACT_BITS))
    signed = g.add("Div", g.add("BitwiseAnd", x, _word(g, high)), divisor)
    if high != kept:
        rest = g.add("Div", g.add("BitwiseAnd", x, _word(g, kept - high)), divisor)
        signed = g.add("Add", signed, rest)
    return g.add("BitwiseAnd", signed, _word(g, kept >> bits))


def _rotate_left(g: OnnxGraph, node: Node, x: str) -> str:
    bits, shift = node.op["bits"], _shifted if node.op["by_shift"] else _divided
    return g.add("Add", g.add("Mul", x, _word(g, 2**bits)), shift(g, x, 32 - bits))


def _shifts_exactly(g: OnnxGraph, node: Node, x: str) -> str:
    """Tries BitShift on an odd word whose top bit is set, and which depends on x.

    A constant would be folded by other code than that which runs the graph.
    """
    varying = g.add("BitwiseAnd", g.add("ReduceMax", x, keepdims=0), _word(g, 0xF0))
    word = g.add("Add", varying, _word(g, _PROBE))
    wanted = g.add("Add", g.add("Div", varying, _word(g, 2)), _word(g, _PROBE >> 1))
    return g.add("Equal", g.add("Sub", _shifted(g, word, 1), wanted), _word(g, 0))


KERNELS = {"rotate_left": _rotate_left, "shifts_exactly": _shifts_exactly}
