"""Interprets jaxprs into a graph that holds only what a target has."""

from __future__ import annotations

import dataclasses
from collections import ChainMap
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from jaxcross.converters import jax_compat
from jaxcross.converters.plain_tf import carriers, rules
from jaxcross.converters.plain_tf.errors import Refused
from jaxcross.converters.plain_tf.graph import control_flow, folding, fusion, simplify
from jaxcross.converters.plain_tf.graph.ir import (
    SMALL,
    Block,
    Node,
    Op,
    Shape,
    Source,
    Type,
    Value,
    is_key,
    is_uniform,
)
from jaxcross.converters.plain_tf.rules.kernel_calls import APPLY
from jaxcross.converters.plain_tf.targets.target import Target

# Rules stand on each other (xor on and, and on xor), so a target that lacks both must end.
_MAX_RULE_DEPTH = 40

Rule = Callable[..., Any]


class Builder:
    """Grows a graph op by op. `apply` is the one place where an op's fate is decided."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.block = Block()
        self.refused_effects: list[Node] = []
        self._source = Source()
        self._rule_depth = 0
        self._results: ChainMap[Hashable, list[Value]] = ChainMap()
        self._constants: dict[Hashable, list[Value]] = {}
        self._traces: dict[Hashable, Any] = {}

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
            values[var] = self.constant(constant, Type.of(var.aval).dtype)

        def read(atom: Any) -> Value:
            if jax_compat.is_literal(atom):
                return self.constant(atom.val, Type.of(atom.aval).dtype)
            return values[atom]

        outer = self._source
        for equation in jaxpr.eqns:
            if not self.in_rule:
                self._source = Source((*outer.equations, equation))
            results = self.apply(_op_of(equation), [read(atom) for atom in equation.invars])
            values.update(zip(equation.outvars, results, strict=True))
        self._source = outer
        return [read(atom) for atom in jaxpr.outvars]

    def apply(self, op: Op, args: Sequence[Value]) -> list[Value]:
        """Adds an op, in whatever form the target can compute it."""
        key = (op.key, *args)
        if (results := self._results.get(key)) is None:
            before = Value(Type((), None)).serial
            try:
                results = self._lower(op, args)
            except Refused as reason:
                results = self.refuse(op, args, str(reason))
            except jax.errors.InconclusiveDimensionOperation:
                results = self.refuse(op, args, "not with these symbolic sizes")
            is_new = len(results) == 1 and results[0].serial > before
            # A constant is seen from every block, so it must not lead to the nodes of one.
            if is_new and (results[0].const is None or all(x.const is not None for x in args)):
                results[0].origins.append((op, tuple(args)))
            self._results[key] = results
        return results

    def _lower(self, op: Op, args: Sequence[Value]) -> list[Value]:
        if handler := control_flow.HANDLERS.get(op.name):
            return handler(self, op, args)
        if op.name == "zeros" or (op.outs and all(0 in out.shape for out in op.outs)):
            return [self._zeros(out) for out in op.outs]
        if (arrays := folding.fold(op, args)) is not None:
            return [self.constant(a, out.dtype) for a, out in zip(arrays, op.outs, strict=True)]
        types = [arg.type for arg in args]
        if not all(self.target.computes_in(each.dtype) for each in (*types, *op.outs)):
            if rules.takes_any_dtype(op.name):
                return self.expand(rules.RULES[op.name], op, args)
            return carriers.apply(self, op, args)
        if value := fusion.fuse(self, op, args) or simplify.simplify(self, op, args):
            return [value]
        if self.target.accepts(op, types):
            return self.add_node(op, args)
        return self.expand(rules.find(op, types, self.target), op, args)

    def expand(self, rule: Rule, op: Op, args: Sequence[Value]) -> list[Value]:
        """Adds the ops that a rule, a JAX function, puts in the place of `op`."""
        if self._rule_depth > _MAX_RULE_DEPTH:
            raise Refused(f"needs {op.name}")
        scalars = tuple(arg.scalar for arg in args)
        key = (rule, op.key, tuple(arg.type for arg in args), repr(scalars))
        if key not in self._traces:
            told = dataclasses.replace(op, scalars=scalars)
            specs = [jax_compat.spec(arg.shape, arg.dtype) for arg in args]
            with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
                self._traces[key] = jax.make_jaxpr(lambda *xs: rule(told, *xs))(*specs)
        self._rule_depth += 1
        try:
            results = self.run(self._traces[key], args)
        finally:
            self._rule_depth -= 1
        return [self.broadcast(x, out.shape) for x, out in zip(results, op.outs, strict=True)]

    def as_users_code(self, jaxpr: Any, args: Sequence[Value]) -> list[Value]:
        """Runs a jaxpr that a rule took from the user, so refusals name the user's lines."""
        depth, self._rule_depth = self._rule_depth, 0
        try:
            return self.run(jaxpr, args)
        finally:
            self._rule_depth = depth

    def add_node(self, op: Op, args: Sequence[Value], blocks: Sequence[Block] = ()) -> list[Value]:
        """Adds a kernel as it stands."""
        node = Node(op, tuple(args), self._source, tuple(blocks))
        node.outs = tuple(Value(out, node=node) for out in op.outs)
        self.block.nodes.append(node)
        return list(node.outs)

    def refuse(self, op: Op, args: Sequence[Value], reason: str) -> list[Value]:
        """Marks an op as unsupported and goes on, so that one error can list them all."""
        types = tuple(leaf for out in op.outs for leaf in carriers.leaf_types(self.target, out))
        leaves = self.add_node(Op("refused", types, {"reason": reason}), self.flatten(args))
        return self.unflatten(op.outs, leaves)

    def nested(self, types: Sequence[Type], body: Callable[..., Sequence[Value]]) -> Block:
        """Builds the block of a loop or branch, whose parameters have these types."""
        block = Block([Value(leaf) for t in types for leaf in carriers.leaf_types(self.target, t)])
        outer = self.block, self._results
        self.block, self._results = block, self._results.new_child()
        try:
            block.results = self.flatten(body(*self.unflatten(types, block.params)))
        finally:
            self.block, self._results = outer
        return block

    def flatten(self, values: Sequence[Value]) -> list[Value]:
        """The arrays that the target holds for these values."""
        leaves = []
        for value in values:
            parts = carriers.parts(self, value)
            leaves += self.flatten(parts) if parts else [value]
        return leaves

    def unflatten(self, types: Sequence[Type], leaves: Sequence[Value]) -> list[Value]:
        """The inverse of `flatten`."""
        supply = iter(leaves)

        def assemble(whole: Type) -> Value:
            parts = carriers.part_types(self.target, whole)
            return Value(whole, parts=tuple(map(assemble, parts))) if parts else next(supply)

        return [assemble(whole) for whole in types]

    def constant(self, array: Any, dtype: Any) -> Value:
        """A constant. One that repeats a single value is stored as that value."""
        if isinstance(array, jax.Ref):  # It is changed, so its uses are refused.
            array = array[...]
        if is_key(dtype):
            words = np.asarray(jax.random.key_data(array)).reshape(*array.shape, -1)
            parts = tuple(self.constant(word, words.dtype) for word in np.moveaxis(words, -1, 0))
            return Value(Type(array.shape, dtype), parts=parts)
        if getattr(array, "dtype", None) == jax.dtypes.float0:
            array = np.zeros(array.shape, bool)
        data = np.asarray(array, dtype)
        if data.size > SMALL and is_uniform(data):
            return self.broadcast(self.constant(data.flat[0], dtype), data.shape)
        # Equal constants are one value. A sample of the elements finds the candidates.
        sample = data.flat[:: max(1, data.size // SMALL)].tobytes()
        alike = self._constants.setdefault((data.dtype, data.shape, sample), [])
        for value in alike:
            if value.const is data or np.asarray(value.const).tobytes() == data.tobytes():
                return value
        alike.append(Value(Type.of(data), const=data))
        return alike[-1]

    def _zeros(self, whole: Type) -> Value:
        if parts := carriers.part_types(self.target, whole):
            return Value(whole, parts=tuple(map(self._zeros, parts)))
        if 0 in whole.shape and all(isinstance(dim, int) for dim in whole.shape):
            return self.constant(np.zeros(whole.shape, whole.dtype), whole.dtype)
        zero = self.constant(0, whole.dtype)
        return self.add_node(Op("broadcast", (whole,)), [zero])[0] if whole.shape else zero

    def call(self, name: str, out: Type, *args: Value, **params: Any) -> Value:
        """Applies a kernel that has one result."""
        return self.apply(Op(name, (out,), params), args)[0]

    def broadcast(self, x: Value, shape: Shape) -> Value:
        """Broadcasts a scalar, or an array of the same rank."""
        return x if x.shape == shape else self.call("broadcast", Type(shape, x.dtype), x)

    def reshape(self, x: Value, shape: Shape) -> Value:
        """Gives the elements another shape."""
        return x if x.shape == shape else self.call("reshape", Type(shape, x.dtype), x)

    def transpose(self, x: Value, permutation: Sequence[int]) -> Value:
        """Permutes the axes."""
        out = Type(tuple(x.shape[axis] for axis in permutation), x.dtype)
        return self.call("transpose", out, x, permutation=tuple(permutation))


def _op_of(equation: Any) -> Op:
    if equation.primitive is APPLY:
        kernel: Op = equation.params["op"]
        return kernel
    name, outs = equation.primitive.name, tuple(Type.of(var.aval) for var in equation.outvars)
    is_random = name.startswith("random_") or name == "raw_bits"
    partitionable = jax_compat.threefry_partitionable(equation) if is_random else None
    return Op(name, outs, equation.params, equation.primitive, partitionable=partitionable)
