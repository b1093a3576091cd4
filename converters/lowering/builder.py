"""The graph builder for one target: it runs jaxprs, expands rules and records refusals."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from jaxcross.converters import jax_compat
from jaxcross.converters.ir.graph import SMALL, Block, Node, Op, Type, Value, is_key
from jaxcross.converters.lowering import carrying, nibbles
from jaxcross.converters.lowering.errors import Refused
from jaxcross.converters.lowering.rules.kernel_calls import APPLY
from jaxcross.converters.lowering.rules.registry import Rule
from jaxcross.converters.lowering.simplify import SimplifyingBuilder
from jaxcross.converters.lowering.source import EquationSource
from jaxcross.converters.lowering.target import Target

# Rules can use each other (`xor` and `and` do), so a target that lacks both needs a limit.
_MAX_RULE_DEPTH = 40

_NARROWER: dict[Any, Any] = {
    np.dtype(wide): np.dtype(narrow) for wide, narrow in ("df", "qi", "DF")
}
# The results of these primitives depend on the width of their operands, so they cannot be narrowed.
_ON_BITS = ("bitcast", "shift_", "clz", "population_count", "nextafter", "reduce_precision")


@dataclasses.dataclass(frozen=True)
class _RuleCall:
    """A rule with its operands' types. `key` stands for the op and for JAX's settings."""

    rule: Rule
    types: tuple[Type, ...]
    key: Hashable
    op: Op = dataclasses.field(compare=False)


def _trace(call: _RuleCall) -> Any:
    specs = [jax_compat.spec(each.shape, each.dtype) for each in call.types]
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        return jax.make_jaxpr(lambda *xs: call.rule(call.op, *xs))(*specs)


# Rules know nothing of targets, so one trace serves every format and every later conversion.
_cached_trace = functools.lru_cache(maxsize=4096)(_trace)


class Builder(SimplifyingBuilder):
    """The means of lowering an op for a target. `tracing.TargetBuilder` chooses among them.

    Attributes:
        notes: What was left out of the graph, in words for the user.
    """

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self.refused_effects: list[Node] = []
        self.notes: list[str] = []
        self._rule_depth = 0
        self._settings = repr(jax.config.values)

    def type_of(self, aval: Any) -> Type:
        """The type that the graph gives an abstract value."""
        whole = Type.of(aval)
        return Type(whole.shape, self._narrowed(whole.dtype))

    def _narrowed(self, value: Any) -> Any:
        narrows = self.target.narrows and isinstance(value, np.dtype)
        return _NARROWER.get(value, value) if narrows else value

    @property
    def in_rule(self) -> bool:
        """Whether the current op comes from a rule, rather than from the user's program."""
        return self._rule_depth > 0

    def run(self, jaxpr: Any, args: Sequence[Value], constants: Any = None) -> list[Value]:
        """Adds a jaxpr's equations to the current block."""
        if constants is None:
            jaxpr, constants = jax_compat.opened(jaxpr)
        values = dict(zip(jaxpr.invars, args, strict=True))
        for var, constant in zip(jaxpr.constvars, constants, strict=True):
            values[var] = self.constant(constant, self.type_of(var.aval).dtype)

        def read(atom: Any) -> Value:
            if jax_compat.is_literal(atom):
                return self.constant(atom.val, self.type_of(atom.aval).dtype)
            return values[atom]

        outer = self.source
        for equation in jaxpr.eqns:
            if not self.in_rule:
                self.source = EquationSource(outer, equation)
            results = self.apply(self._op_of(equation), [read(atom) for atom in equation.invars])
            values.update(zip(equation.outvars, results, strict=True))
        self.source = outer
        return [read(atom) for atom in jaxpr.outvars]

    def _op_of(self, equation: Any) -> Op:
        if equation.primitive is APPLY:
            kernel: Op = equation.params["op"]
            return kernel
        name, params = equation.primitive.name, equation.params
        outs = tuple(self.type_of(var.aval) for var in equation.outvars)
        if self.target.narrows:
            params = {key: self._narrowed(value) for key, value in params.items()}
            avals = (atom.aval for atom in (*equation.invars, *equation.outvars))
            if name.startswith(_ON_BITS) and any(Type.of(a) != self.type_of(a) for a in avals):
                name = "on_64_bits"
        is_random = name.startswith("random_") or name == "raw_bits"
        partitionable = jax_compat.threefry_partitionable(equation) if is_random else None
        return Op(name, outs, params, equation.primitive, partitionable=partitionable)

    def expand(self, rule: Rule, op: Op, args: Sequence[Value]) -> list[Value]:
        """Traces a rule, a JAX function that decomposes `op`, and lowers the ops that it calls."""
        if self._rule_depth > _MAX_RULE_DEPTH:
            raise Refused(f"needs {op.name}")
        scalars, types = tuple(arg.scalar for arg in args), tuple(arg.type for arg in args)
        key = op.key, op.primitive, repr(scalars), self._settings
        call = _RuleCall(rule, types, key, dataclasses.replace(op, scalars=scalars))
        # A jaxpr among the parameters may hold a model's weights, which must not outlive it.
        holds_code = any(hasattr(x, "eqns") for x in jax.tree.leaves(dict(op.params)))
        jaxpr = _trace(call) if holds_code else _cached_trace(call)
        self._rule_depth += 1
        try:
            results = self.run(jaxpr, args)
        finally:
            self._rule_depth -= 1
        return [self.broadcast(x, out.shape) for x, out in zip(results, op.outs, strict=True)]

    def refuse(self, op: Op, args: Sequence[Value], reason: str) -> list[Value]:
        """Marks an op as unsupported and goes on, so that one error can list them all."""
        types = tuple(leaf for out in op.outs for leaf in carrying.leaf_types(self.target, out))
        leaves = self.add_node(Op("refused", types, {"reason": reason}), self.flatten(args))
        return self.unflatten(op.outs, leaves)

    def nested(self, types: Sequence[Type], body: Callable[..., Sequence[Value]]) -> Block:
        """Builds the block of a loop or branch, whose parameters have these types."""
        with self.inside([x for t in types for x in carrying.leaf_types(self.target, t)]) as block:
            block.results = self.flatten(body(*self.unflatten(types, block.params)))
        return block

    def parts(self, value: Value) -> tuple[Value, ...]:
        """The carriers of a value. Empty if it needs none, or the target cannot carry it."""
        types = carrying.part_types(self.target, value.type)
        if not types or value.const is None:
            return value.parts
        if value.size > SMALL and len(types) == 1 and value.dtype in self.target.interface:
            # Weights stay as narrow in the file as they are in JAX.
            return tuple(self.add_node(Op("cast", types), [value]))
        if nibbles.fit(value) and np.dtype(np.uint8) in self.target.interface:
            return (nibbles.unpacked(self, value),)
        arrays = (value.const.real, value.const.imag) if len(types) == 2 else (value.const,)
        if carrying.in_halves(self.target, value.dtype):
            arrays = np.divmod(value.const, 2**16)
        return tuple(self.constant(x.astype(types[0].dtype), types[0].dtype) for x in arrays)

    def flatten(self, values: Sequence[Value]) -> list[Value]:
        """Replaces each carried value by its carriers, giving arrays that the target can hold."""
        leaves = []
        for value in values:
            parts = self.parts(value)
            leaves += self.flatten(parts) if parts else [value]
        return leaves

    def unflatten(self, types: Sequence[Type], leaves: Sequence[Value]) -> list[Value]:
        """The inverse of `flatten`."""
        supply = iter(leaves)

        def assemble(whole: Type) -> Value:
            parts = carrying.part_types(self.target, whole)
            return Value(whole, parts=tuple(map(assemble, parts))) if parts else next(supply)

        return [assemble(whole) for whole in types]

    def constant(self, array: Any, dtype: Any) -> Value:
        """Makes a constant, also from what only JAX has: references, random keys and float0."""
        if isinstance(array, jax.Ref):  # The model writes to it, so its uses are refused.
            array = array[...]
        if is_key(dtype):
            words = np.asarray(jax.random.key_data(array)).reshape(*array.shape, -1)
            parts = tuple(self.constant(word, words.dtype) for word in np.moveaxis(words, -1, 0))
            return Value(Type(array.shape, dtype), parts=parts)
        if getattr(array, "dtype", None) == jax.dtypes.float0:
            array = np.zeros(array.shape, bool)
        if self.target.narrows and dtype == np.int32 and np.asarray(array).dtype == np.int64:
            array = np.clip(array, np.iinfo(dtype).min, np.iinfo(dtype).max)
        value = super().constant(array, dtype)
        # A tied weight may have been transposed before it was traced, or before it was widened.
        if value.const is not None and len(value.shape) == 2 and not value.origins:
            other = self.stored_transposed(value.const)
            if other and other.serial < value.serial:
                transpose = Op("transpose", (value.type,), {"permutation": (1, 0)})
                value.origins.append((transpose, (other,)))
        return value

    def zeros(self, whole: Type) -> Value:
        """An array of zeros, of any dtype that the target computes in or can carry."""
        if parts := carrying.part_types(self.target, whole):
            return Value(whole, parts=tuple(map(self.zeros, parts)))
        if 0 in whole.shape and all(isinstance(dim, int) for dim in whole.shape):
            return self.constant(np.zeros(whole.shape, whole.dtype), whole.dtype)
        zero = self.constant(0, whole.dtype)
        return self.add_node(Op("broadcast", (whole,)), [zero])[0] if whole.shape else zero
