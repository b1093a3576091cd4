"""Lowers primitives that hold jaxprs or have effects: calls, loops, branches and callbacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jaxcross.converters import jax_compat
from jaxcross.converters.ir.graph import BOOL, Block, Op, Type, Value
from jaxcross.converters.lowering.builder import Builder
from jaxcross.converters.lowering.carrying import leaf_types
from jaxcross.converters.lowering.errors import Refused

_BOOL = Type((), BOOL)


def _inline(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    jaxpr = op.params.get("call_jaxpr") or op["jaxpr"]
    return builder.run(jaxpr, args)


def _users_code(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    return builder.as_users_code(op["jaxpr"], args)


def _identity(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    return list(args[len(args) - len(op.outs) :])


def _effect(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    """Refuses an op with a side effect, even a dead one: dropping it would change the program."""
    results = builder.refuse(op, args, "it has a side effect")
    builder.refused_effects.append(builder.block.nodes[-1])
    return results


def _check(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    """Drops `checkify.debug_check`, which does nothing outside `checkify`. Refuses other checks."""
    return [] if op["debug"] else _effect(builder, op, args)


def _on_64_bits(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    raise Refused("it works on the bits of a 64-bit number")


def _shard_map(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    if op["mesh"].size != 1:
        raise Refused(f"its mesh has {op['mesh'].size} devices, and a file runs on one")
    return _inline(builder, op, args)


def _collective(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    """Lowers a collective over one device. `_shard_map` has refused any larger mesh."""
    if op.name == "axis_index":
        return [builder.constant(0, op.dtype)]
    if any(isinstance(axis, int) for axis in op.params.get("axes", ())):
        raise Refused("not over an axis of the array")
    return [builder.reshape(x, out.shape) for x, out in zip(args, op.outs, strict=True)]


def _raises(branch: Any) -> bool:
    """Whether this is the branch by which `equinox.error_if` stops a program."""
    callbacks = (eq.params.get("callback") for eq in jax_compat.opened(branch)[0].eqns)
    functions = (getattr(callback, "callback_func", None) for callback in callbacks)
    return any(getattr(f, "__module__", None) == "equinox._errors" for f in functions)


def _callback(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    raise Refused("it calls code outside JAX")


def _with_blocks(
    builder: Builder, name: str, outs: Sequence[Type], args: Sequence[Value], *blocks: Block
) -> list[Value]:
    types = tuple(leaf for out in outs for leaf in leaf_types(builder.target, out))
    return builder.unflatten(outs, builder.add_node(Op(name, types), args, blocks))


def _while(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    first, second = op["cond_nconsts"], op["cond_nconsts"] + op["body_nconsts"]

    def flags(carry: Sequence[Value]) -> Value:
        return builder.run(op["cond_jaxpr"], [*args[:first], *carry])[0]

    # Under vmap the condition is an array. The loop runs until every batch element is done, and
    # elements that are done keep their values.
    batch = tuple(op["cond_jaxpr"].out_avals[0].shape)

    def condition(*carry: Value) -> list[Value]:
        return [builder.call("reduce_or", _BOOL, flags(carry), axes=tuple(range(len(batch))))]

    def body(*carry: Value) -> list[Value]:
        results = builder.run(op["body_jaxpr"], [*args[first:second], *carry])
        for index, (new, old) in enumerate(zip(results, carry, strict=True) if batch else ()):
            going = builder.reshape(flags(carry), batch + (1,) * (len(new.shape) - len(batch)))
            results[index] = builder.call("choose", new.type, new, old, going)
        return results

    initial = builder.flatten(args[second:])
    blocks = builder.nested(op.outs, condition), builder.nested(op.outs, body)
    return _with_blocks(builder, "while", op.outs, initial, *blocks)


def _cond(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    index, *operands = args
    branches: Sequence[Any] = op["branches"]
    if len(branches) == 2 and _raises(branches[1]):
        place = f" at {builder.source.line}" if builder.source.line else ""
        builder.notes.append(
            f"The guard{place} is left out: where JAX would raise an error, the file carries on."
        )
        return builder.run(branches[0], operands)

    def among(low: int, high: int) -> list[Value]:
        if high - low == 1:
            return builder.run(branches[low], operands)
        middle = (low + high) // 2
        below = builder.call("lt", _BOOL, index, builder.constant(middle, index.dtype))
        if below.scalar is not None:
            return among(low, middle) if below.scalar else among(middle, high)
        then = builder.nested((), lambda: among(low, middle))
        otherwise = builder.nested((), lambda: among(middle, high))
        return _with_blocks(builder, "if", op.outs, [below], then, otherwise)

    return among(0, len(branches))


_CALLS = (
    "call closed_call composite core_call custom_jvp_call custom_vjp_call eval_jaxpr jit remat2"
)
# On one device and without derivatives, these return their last operands. Those that have no
# results, the debugging aids, are dropped.
_IDENTITIES = """
    copy dce_sink debug_callback debug_print device_put inspect_sharding layout_constraint name
    optimization_barrier pvary random_clone relayout reshard sharding_constraint stage
    stop_gradient tie with_memory_space_constraint
"""
# Equinox's primitives that differ from the identity only under a transformation.
_IDENTITIES += "announce nonbatchable nondifferentiable nondifferentiable_backward nontraceable"
_COLLECTIVES = """
    all_gather all_gather_invariant all_to_all axis_index pbroadcast pmax pmin ppermute psum
    psum2 psum_invariant reduce_scatter
"""

HANDLERS: dict[str, Callable[[Builder, Op, Sequence[Value]], list[Value]]] = {
    **dict.fromkeys(_CALLS.split(), _inline),
    **dict.fromkeys(_IDENTITIES.split(), _identity),
    **dict.fromkeys(("io_callback", "swap", "addupdate"), _effect),
    **dict.fromkeys(("pure_callback", "ffi_call", "call_tf"), _callback),
    **dict.fromkeys(_COLLECTIVES.split(), _collective),
    "check": _check,
    "on_64_bits": _on_64_bits,
    "shard_map": _shard_map,
    "users_code": _users_code,
    "while": _while,
    "cond": _cond,
}
