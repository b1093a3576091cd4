"""How an op is declared, and the type rules that many ops share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from jaxcross.converters.ir.graph import Dim, Op, Shape, Type


class InvalidError(Exception):
    """A graph breaks a rule of the IR. That is a fault in jaxcross."""


@dataclass(frozen=True)
class Definition:
    """The declaration of one op.

    Attributes:
        kinds: The kinds of dtype that its first operand may have, as NumPy's letters.
        infer: `infer(op, *operand_types)` gives the type of the first result, or raises. If the
            operands do not determine the shape, as in a reshape, it checks and returns `op.shape`.
        compute: `compute(op, *arrays)` gives the results in NumPy, for an op with no symbol.
        sizes: The vectors of dimensions that a runtime must be given as tensors.
    """

    kinds: str
    infer: Callable[..., Type]
    compute: Callable[..., Any]
    sizes: Callable[..., Sequence[Sequence[Dim]]] | None = None
    elementwise: bool = False


OPS: dict[str, Definition] = {}
ANY = "biufcV"  # V is NumPy's kind for bfloat16.


def declare(name: str, *fields: Any, **named: Any) -> None:
    """Adds an op, from the fields of its `Definition`."""
    if name in OPS:
        raise ValueError(f"The op {name} is declared twice.")
    OPS[name] = Definition(*fields, **named)


def require(condition: object, text: str) -> None:
    """Raises unless a rule of the IR holds."""
    if not condition:
        raise InvalidError(text)


def one_dtype(*types: Type) -> Any:
    """The dtype of these types. Raises `InvalidError` if they do not all have the same."""
    require(len({each.dtype for each in types}) == 1, "the operands' dtypes differ")
    return types[0].dtype


def broadcast_shape(*types: Type) -> Shape:
    """The shape to which scalars and arrays of one rank broadcast."""
    shapes = [each.shape for each in types if each.shape]
    require(len(set(map(len, shapes))) <= 1, "the operands' ranks differ")
    columns = [{dim for dim in column if dim != 1} for column in zip(*shapes, strict=True)]
    require(all(len(column) <= 1 for column in columns), "the operands do not broadcast")
    return tuple(next(iter(column), 1) for column in columns)


def same(op: Op, x: Type, *rest: Type) -> Type:
    """The type rule of an op whose result has the type of its first operand."""
    return x


def as_stated(op: Op, *operands: Type) -> Type:
    """The type rule of an op whose result type cannot be inferred, and is taken as stated."""
    return op.outs[0]
