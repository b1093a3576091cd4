"""A jaxpr as a flat list of operations on numbered values."""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from jaxcross.converters.jax_compat import is_literal, opened
from jaxcross.harness.explain.pieces.api_calls import api_call
from jaxcross.harness.explain.pieces.dims import symbols
from jaxcross.harness.models.jaxprs.structure import CALLS

# A value's number, or one of JAX's literals.
Atom: TypeAlias = Any


class Origin(enum.IntEnum):
    """What a value depends on. A converter may fold the first two, so a piece must keep that."""

    CONSTANT = enum.auto()
    WEIGHT = enum.auto()
    INPUT = enum.auto()


@dataclass(frozen=True)
class JaxprNode:
    """An equation, with numbered operands and results.

    Attributes:
        callers: The equations of the calls and loops around it, the outermost first.
    """

    equation: Any
    inputs: tuple[Atom, ...]
    outputs: tuple[int, ...]
    callers: tuple[Any, ...]

    @property
    def name(self) -> str:
        """The primitive's name, or the function's."""
        return name_of(self.equation)

    @property
    def reads(self) -> list[int]:
        """The numbers of the operands that are no literals."""
        return numbered(self.inputs)

    @property
    def chain(self) -> tuple[Any, ...]:
        """The equations of the callers, and then the node's own."""
        return (*self.callers, self.equation)

    @property
    def name_stack(self) -> Any:
        """The node's named scopes, from the top of the program."""
        stacks = [each.source_info.name_stack for each in self.chain]
        return sum(stacks[1:], stacks[0])


@dataclass(eq=False)
class JaxprGraph:
    """The operations of one scope. Make it with `graph_of`, and do not change it."""

    avals: list[Any] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)
    constants: dict[int, Any] = field(default_factory=dict)
    inputs: list[int] = field(default_factory=list)
    nodes: list[JaxprNode] = field(default_factory=list)
    outputs: list[Atom] = field(default_factory=list)

    @functools.cached_property
    def live(self) -> set[int]:
        """The values that the outputs depend on."""
        live = set(numbered(self.outputs))
        for node in reversed(self.nodes):
            if live.intersection(node.outputs):
                live.update(node.reads)
        return live

    def aval(self, atom: Atom) -> Any:
        """The shape and dtype of a value or a literal."""
        return atom.aval if is_literal(atom) else self.avals[atom]

    def of_origin(self, numbers: Sequence[int], origin: Origin) -> list[int]:
        """The values among `numbers` that have this origin."""
        return [number for number in numbers if self.origins[number] is origin]

    def origin(self, atom: Atom) -> Origin:
        """What a value or a literal depends on."""
        return Origin.CONSTANT if is_literal(atom) else self.origins[atom]


def graph_of(
    jaxpr: Any, inlined: bool, origins: Sequence[Origin] = (), callers: tuple[Any, ...] = ()
) -> JaxprGraph:
    """Numbers a jaxpr's values. Inputs past the end of `origins` are `Origin.INPUT`."""
    graph = JaxprGraph()

    def new(aval: Any, origin: Origin) -> int:
        graph.avals.append(aval)
        graph.origins.append(Origin.INPUT if symbols(getattr(aval, "shape", ())) else origin)
        return len(graph.avals) - 1

    def add(closed: Any, operands: Sequence[Atom], around: tuple[Any, ...]) -> list[Atom]:
        body, constants = opened(closed)
        known = dict(zip(body.invars, operands, strict=True))
        for variable, constant in zip(body.constvars, constants, strict=True):
            known[variable] = new(variable.aval, Origin.CONSTANT)
            graph.constants[known[variable]] = constant

        def atoms(variables: Sequence[Any]) -> list[Atom]:
            return [each if is_literal(each) else known[each] for each in variables]

        for equation in body.eqns:
            inputs, name = atoms(equation.invars), name_of(equation)
            if inlined and name in CALLS:
                outputs = add(equation.params[CALLS[name]], inputs, (*around, equation))
            else:
                origin = max(map(graph.origin, inputs), default=Origin.CONSTANT)
                origin = Origin.INPUT if symbols_in_params(equation) else origin
                outputs = [new(variable.aval, origin) for variable in equation.outvars]
                graph.nodes.append(JaxprNode(equation, tuple(inputs), tuple(outputs), around))
            known.update(zip(equation.outvars, outputs, strict=True))
        return atoms(body.outvars)

    given = iter(origins)
    graph.inputs = [new(v.aval, next(given, Origin.INPUT)) for v in opened(jaxpr)[0].invars]
    graph.outputs = add(jaxpr, graph.inputs, callers)
    return graph


def name_of(equation: Any) -> str:
    """The name of an equation's primitive, or of the function whose call it stands for."""
    return str((api_call(equation) or equation.primitive).name)


def numbered(atoms: Sequence[Atom]) -> list[int]:
    """The atoms that are no literals."""
    return [atom for atom in atoms if isinstance(atom, int)]


def is_jaxpr(value: Any) -> bool:
    """Whether a parameter is a jaxpr, closed or not."""
    return hasattr(value, "eqns")


def equations_in(equation: Any) -> Iterator[Any]:
    """An equation, and those in its parameters at any depth."""
    yield equation
    for parameter in () if api_call(equation) else equation.params.values():
        for value in parameter if isinstance(parameter, tuple) else (parameter,):
            for inner in value.eqns if is_jaxpr(value) else ():
                yield from equations_in(inner)


def symbols_in_params(equation: Any) -> set[str]:
    """The symbols that an equation's parameters use, its bodies included."""
    return symbols(
        [
            call.leaves if (call := api_call(inner)) else list(inner.params.values())
            for inner in equations_in(equation)
        ]
    )
