"""Lowers primitives that hold jaxprs or have effects: calls, loops, branches and callbacks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from jaxcross.converters import jax_compat
from jaxcross.converters.ir.graph import BOOL, INT32, Block, Op, Type, Value
from jaxcross.converters.ir.loops import scan_op
from jaxcross.converters.lowering.builder import Builder
from jaxcross.converters.lowering.carrying import leaf_types
from jaxcross.converters.lowering.deferred_writes import (
    DeferredWrite,
    block_length,
    find_writes,
    pays,
)
from jaxcross.converters.lowering.errors import Refused

_BOOL = Type((), BOOL)
_Body = Callable[..., list[Value]]


def _inline(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    jaxpr = op.params.get("call_jaxpr") or op["jaxpr"]
    return builder.run(jaxpr, args)


def _pallas(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    """Lowers a Pallas kernel, or a scope of buffers within one, as JAX's interpreter runs it."""
    is_kernel = op.name == "pallas_call"
    interpret = jax_compat.interpreted_kernel if is_kernel else jax_compat.interpreted_scope
    try:
        jaxpr = interpret(op.params, [jax_compat.spec(x.shape, x.dtype) for x in args])
    except NotImplementedError as error:
        raise Refused(f"JAX cannot interpret the kernel: {error}") from error
    return builder.run(jaxpr, args)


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
    advance = functools.partial(_advanced, builder, condition, body)
    blocks = builder.nested(op.outs, condition), builder.nested(op.outs, advance)
    return _with_blocks(builder, "while", op.outs, initial, *blocks)


def _advanced(builder: Builder, condition: _Body, body: _Body, *carry: Value) -> list[Value]:
    """Makes one step of a `while` loop, or a block of steps if that defers its writes.

    The block is a scan, which carries the operands of the last writes in the place of their arrays.
    Once the condition fails, its steps only repeat those writes.
    """
    results = body(*carry)
    found = find_writes(builder, carry, [*results, *condition(*carry)])
    if not (writes := {write.index: write for write in found if block_length(write)}):
        return results
    others = [index for index in range(len(carry)) if index not in writes]
    initial = [carry[index] for index in others]
    initial += [builder.zeros(x.type) for write in writes.values() for x in write.operands]

    def whole(state: Sequence[Value]) -> list[Value]:
        return list((dict(enumerate(carry)) | dict(zip(others, state, strict=False))).values())

    def following(given: Sequence[Value]) -> list[Value]:
        results = body(*given)
        made = (write for write in find_writes(builder, given, results) if write.index in writes)
        return [*(results[index] for index in others), *(x for w in made for x in w.operands)]

    def step(*params: Value) -> list[Value]:
        old, given = params[:-1], whole(params)
        branches = builder.nested((), lambda: following(given)), builder.nested((), lambda: old)
        new = _with_blocks(builder, "if", [x.type for x in old], condition(*given), *branches)
        return [*new, *new[len(others) :]]

    steps = Type((min(map(block_length, writes.values())),), INT32)
    outs = _scanned(builder, step, initial, builder.add_node(Op("range", (steps,)), []))
    results, stacks = whole(outs), iter(outs[len(initial) :])
    for index, write in writes.items():
        results[index] = write.applied(
            builder, carry[index], [next(stacks) for _ in write.operands]
        )
    return results


def _scan(builder: Builder, op: Op, args: Sequence[Value]) -> list[Value]:
    """Lowers a scan to one that runs forwards. Its last input is the index of each step's rows."""
    fixed, carried = jax_compat.scan_counts(op.params, len(args))
    initial, xs, length = args[fixed : fixed + carried], args[fixed + carried :], op["length"]
    if length == 0:
        return [*initial, *map(builder.zeros, op.outs[carried:])]

    def in_order(x: Value) -> Value:
        return builder.call("rev", x.type, x, dimensions=(0,)) if op["reverse"] else x

    # Weights are looked up by the index, so that they are stored as they are.
    scanned = [x for x in dict.fromkeys(xs) if x.const is None and 0 not in x.shape]

    def body(*params: Value) -> list[Value]:
        given = dict(zip(scanned, params[carried:], strict=False))
        rows = [given.get(x) or builder.take(x, params[-1]) for x in xs]
        return builder.run(op["jaxpr"], [*args[:fixed], *params[:carried], *rows])

    if length == 1:
        rows = [builder.reshape(x, x.shape[1:]) for x in scanned]
        results = body(*initial, *rows, builder.constant(0, INT32))
        return [builder.reshape(y, out.shape) for y, out in zip(results, op.outs, strict=True)]
    (indices,) = builder.add_node(Op("range", (Type((length,), INT32),)), [])
    results = _scanned(builder, body, initial, [in_order(x) for x in (*scanned, indices)])
    stacks = (builder.zeros(y.type) if 0 in y.shape else in_order(y) for y in results[carried:])
    return [*results[:carried], *stacks]


def _scanned(
    builder: Builder, body: _Body, initial: Sequence[Value], inputs: Sequence[Value]
) -> list[Value]:
    """Adds a scan whose body takes the carry and a row of each input, and returns its results."""
    length, carried = inputs[0].shape[0], len(initial)
    writes, outs = list[DeferredWrite](), [x.type for x in initial]

    def deferring(*params: Value) -> list[Value]:
        results = body(*params)
        found = find_writes(builder, params[:carried], results)
        writes.extend(write for write in found if pays(write, length))
        for write in writes:
            results[write.index] = params[write.index]
            results += write.operands
        outs.extend(Type((length, *y.shape), y.dtype) for y in results[carried:])
        return results

    block = builder.nested([*outs, *(Type(x.shape[1:], x.dtype) for x in inputs)], deferring)
    scan = scan_op(block, len(builder.flatten(initial)), length)
    leaves = builder.add_node(scan, builder.flatten([*initial, *inputs]), [block])
    results = builder.unflatten(outs, leaves)
    for write in reversed(writes):
        count = len(write.operands)
        results, stacks = results[:-count], results[-count:]
        results[write.index] = write.applied(builder, initial[write.index], stacks)
    return results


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
_IDENTITIES += " max_contiguous multiple_of"  # Hints to Pallas's compilers.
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
    **dict.fromkeys(("pallas_call", "run_scoped"), _pallas),
    "check": _check,
    "on_64_bits": _on_64_bits,
    "shard_map": _shard_map,
    "scan": _scan,
    "while": _while,
    "cond": _cond,
}
