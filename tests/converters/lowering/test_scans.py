"""Scans in the real runtimes: stacked in linear time, and with all that can be hoisted outside."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxcross.converters.exporters.litert.target import PIPELINE
from jaxcross.converters.exporters.onnx.target import pipeline
from jaxcross.converters.ir.graph import Subfunction
from jaxcross.converters.passes.hoisting import HOIST
from jaxcross.converters.passes.pipeline import compile_jaxpr
from jaxcross.converters.quantising.statistics import run_feeds
from tests.converters.lowering.support import (
    COLUMNS,
    assert_agree,
    case,
    exact,
    floats,
    run_converted,
)
from tests.converters.passes.support import after

W, TABLE = floats(8, 4) / 3, floats(5, 4)
WIDE = np.arange(151 * 300, dtype=np.int32).reshape(151, 300) % 7


def totals(xs, reverse=False):
    def step(total, x):
        return total + x, (total, total[0] > x[0])

    return lax.scan(step, xs[:1].sum(0), xs, reverse=reverse)


def projected(xs, ids, scale):
    def step(h, row):
        x = jnp.tanh(row[0] * jnp.exp(scale)) + jnp.asarray(TABLE)[row[1]]
        h = jnp.sin(jnp.concatenate([x, h]) @ W)
        return h, (h, x.sum())

    return lax.scan(step, scale, (xs, ids))


def counted(xs):
    def step(carry, _):
        count, total, unread = carry
        return (count + 2, total / 2 + xs[count], jnp.cos(unread)), None

    return lax.scan(step, (-3, xs[0], xs[1]), length=6)[0][:2]


def nested(xs):
    def step(carry, x):
        carry, ys = lax.scan(lambda c, y: (c / 2 + y * x[0], c), carry, x)
        return lax.while_loop(lambda c: c < 3, lambda c: c + jnp.exp(x[1]), carry), ys

    return lax.scan(step, 0.0, xs)


def written(xs, places, read=lambda out: 0):
    """Writes some rows twice, and some out of bounds."""

    def step(i, carry):
        h = carry[0] / 2 + xs[i] + read(carry[1])
        pair = lax.dynamic_update_slice(carry[2], jnp.stack([h, -h], 1), (0, places[i]))
        return h, carry[1].at[places[i]].set(h), pair

    return lax.fori_loop(0, len(xs), step, (xs[0], xs, xs.T))


def filled(xs, count, read=lambda out: 0, write=lambda at, row: at.set(row)):
    """Stops within a block of steps. It writes some rows twice, and some out of bounds."""

    def step(carry):
        i, h, out, columns = carry
        h = h // 2 + xs[i] + read(out)
        columns = lax.dynamic_update_slice(columns, h[:, None], (0, 7 * i))
        return i + 1, h, write(out.at[i * i % 170], h), columns

    return lax.while_loop(lambda carry: carry[0] < count, step, (0, xs[0], xs, xs.T))


def reordered(xs):
    """Each carry moves to an earlier place, a later one, or two places."""
    return lax.fori_loop(0, 4, lambda i, c: (c[1], c[2], c[0], c[4], c[4], c[3] + c[5]), tuple(xs))


def recurrent(xs):
    return lax.scan(lambda h, x: (jnp.tanh(h @ W[:4] + x + TABLE[0]), h), xs[0], xs)


WRITTEN = floats(20, 3), np.arange(20, dtype=np.int32) ** 2 % 29 - 3
PROJECTED = floats(6, 4), np.array([0, 4, -1, 9, 2, 2], np.int32), floats(4)
CASES = [
    exact("in blocks", totals, WIDE[:101]),
    exact("unrolled, with a rest, backwards", lambda xs: totals(xs, True), WIDE),
    exact("empty rows", lambda xs: lax.scan(lambda c, x: (c + 1, x), 0, xs[:, :0])[0], WIDE),
    case("projected", projected, *PROJECTED),
    case("counted", counted, floats(6, 4)),
    case("written", written, *WRITTEN),
    exact("reordered", reordered, WIDE[:6, :2]),
    case("nested", nested, floats(6, 4)),
]
LONG = exact("filled", filled, WIDE, np.int32(25)), case("recurrent", recurrent, floats(131, 4))


@pytest.mark.parametrize("column", [*COLUMNS, "onnx@openvino"])
def test_scans_agree(column):
    assert_agree(column, CASES)


@pytest.mark.parametrize("column", ["litert", "onnx", "onnx@openvino"])
def test_loops_that_make_several_steps_at_a_time_agree(column):
    assert_agree(column, LONG)


@pytest.mark.parametrize("column", ["litert", "onnx"])
def test_a_symbolic_number_of_steps_may_be_none_or_many_blocks(column):
    def fn(xs):
        last, (sums, _) = totals(xs[1:], reverse=True)
        (moved, _), _ = lax.scan(
            lambda s, x: ((s[0].at[s[1]].set(x), s[1] + 1), ()), (xs, 0), xs[1:]
        )
        return [last, jnp.concatenate([xs[:1], sums]), totals(xs)[1][0], moved]

    trials = [[WIDE[:length, :2]] for length in (1, 2, 70)]
    specs = jax.export.symbolic_args_specs(trials[0], "t, _")
    for _, results in run_converted(column, fn, specs, trials):
        for (xs,), found in zip(trials, results, strict=True):
            jax.tree.map(np.testing.assert_array_equal, found, jax.jit(fn)(xs))


def test_what_loops_copy_grows_about_as_the_steps_do():
    def copied(block, steps):
        """Each step of a loop copies its operands. A loop runs once for each block in its stack."""
        total = 0
        for loop in (node for node in block.nodes if node.op.name == "while"):
            inner = [node for node in loop.blocks[1].nodes if node.op.name == "while"]
            rows = loop.outs[2].shape[0] if inner else 1
            total += steps // rows * sum(x.size for x in loop.args) + copied(loop.blocks[1], steps)
        return total

    def cost(steps):
        jaxpr = jax.make_jaxpr(totals)(jax.ShapeDtypeStruct((steps, 300), np.float32))
        return copied(compile_jaxpr(jaxpr, PIPELINE).block, steps)

    assert 5 < cost(32_000) / cost(3_200) < 16


def in_the_loop(fn, *inputs):
    (scan,) = (node for node in after([HOIST], fn, *inputs).nodes if node.blocks)
    return sorted(node.op.name for node in scan.blocks[0].walk() if node.op.name != "reshape")


def test_only_what_depends_on_the_carry_stays_in_the_loop():
    assert in_the_loop(projected, *PROJECTED) == ["add", "matmul", "sin"]
    assert in_the_loop(recurrent, floats(6, 4)) == ["add", "matmul", "tanh"]
    assert in_the_loop(counted, floats(6, 4)) == ["add", "div"]


def test_an_array_that_is_only_written_is_not_carried():
    def carried(fn):
        (scan,) = (node for node in after([HOIST], fn, *WRITTEN).nodes if node.op.name == "scan")
        return [x.size for x in scan.args[: scan.op["carried"]]]

    assert carried(written) == [3]
    assert carried(lambda *xs: written(*xs, read=lambda out: out[1] / 4)) == [3, 60]


def test_a_while_loop_copies_an_array_that_is_only_written_once_for_each_block():
    def deferred(count=25, **changes):
        block = after([], lambda *xs: filled(*xs, **changes), WIDE, np.int32(count))
        (scan,) = (node for node in block.walk() if node.op.name == "scan")
        return 2 - sum(x.size == WIDE.size for x in scan.args)

    assert deferred(count=0) == 2
    assert deferred(read=lambda out: out[1]) == 1
    assert deferred(write=lambda at, row: at.add(row)) == 1


def test_a_long_scan_is_unrolled_in_onnx():
    def products(steps):
        block = compile_jaxpr(jax.make_jaxpr(recurrent)(floats(steps, 4)), pipeline(20)).block
        (scan,) = (node for node in block.nodes if node.op.name == "scan")
        return sum(node.op.name == "matmul" for node in scan.blocks[0].nodes)

    assert (products(100), products(160)) == (1, 16)


def test_a_large_value_is_not_kept_for_all_steps():
    def outer_products(xs):
        return lax.map(lambda x: (x[:, None] * x).sum(), xs)

    assert in_the_loop(outer_products, floats(3, 200) / 9) == ["mul", "reduce_sum"]


def test_calibration_sees_every_step_of_a_scan_in_few_calls():
    block, xs, seen = after([], totals, WIDE), WIDE, []
    total = next(node for node in block.walk() if node.op.name == "add").outs[0]

    def watch(value, array):
        seen.extend([array] if value is total else [])

    list(run_feeds(block, [(Subfunction.whole(block), [xs])], watch))
    assert len(seen) == 2
    np.testing.assert_array_equal(np.concatenate(seen), (xs[0] + xs.cumsum(0)).ravel())
