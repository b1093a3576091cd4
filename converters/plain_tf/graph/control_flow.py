"""Primitives that hold jaxprs: calls are inlined, loops and branches stay what they are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcross.converters.plain_tf import carriers
from jaxcross.converters.plain_tf.errors import Refused
from jaxcross.converters.plain_tf.graph.ir import Block, Op, Type, Value

if TYPE_CHECKING:
    from jaxcross.converters.plain_tf.graph.builder import Builder

_BOOL = Type((), np.dtype(bool))


def _inline(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    jaxpr = op.params.get("call_jaxpr") or op["jaxpr"]
    return builder.run(jaxpr, args)


def _users_code(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    return builder.as_users_code(op["jaxpr"], args)


def _identity(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    return list(args[len(args) - len(op.outs) :])


def _effect(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    """An effect is refused even if nothing uses its results: dropping it changes the program."""
    results = builder.refuse(op, args, "it has a side effect")
    builder.refused_effects.append(builder.block.nodes[-1])
    return results


def _callback(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    raise Refused("it calls code outside JAX")


def _with_blocks(
    builder: Builder, name: str, outs: Sequence[Type], args: Sequence[Value], *blocks: Block
) -> list[Value]:
    types = tuple(leaf for out in outs for leaf in carriers.leaf_types(builder.target, out))
    return builder.unflatten(outs, builder.add_node(Op(name, types), args, blocks))


def _while(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    first, second = op["cond_nconsts"], op["cond_nconsts"] + op["body_nconsts"]

    def flags(carry: Sequence[Value]) -> Value:
        return builder.run(op["cond_jaxpr"], [*args[:first], *carry])[0]

    # Under vmap the condition is an array: all go on until the last is done, and those that
    # are done keep their values.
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

HANDLERS: dict[str, Callable[[Builder, Op, Sequence[Value]], list[Value]]] = {
    **dict.fromkeys(_CALLS.split(), _inline),
    **dict.fromkeys(_IDENTITIES.split(), _identity),
    **dict.fromkeys(("io_callback", "check", "swap", "addupdate"), _effect),
    **dict.fromkeys(("pure_callback", "ffi_call", "call_tf"), _callback),
    "users_code": _users_code,
    "while": _while,
    "cond": _cond,
}
