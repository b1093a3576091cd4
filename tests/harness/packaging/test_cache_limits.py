import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxcross import EntryPoint, StatefulHarness
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.example import Row
from jaxcross.harness.packaging.cache_limits import cache_limits
from jaxcross.harness.packaging.call_checks import call_checks


def limits_of(harness):
    model = Model.of(harness)
    (program,) = model.program(Row("a", "a")).entries.values()
    checks = call_checks(program, limits=cache_limits(program, len(model.state)))
    return [(x.text, x.python.partition(" <=")[0]) for x in checks if "position" in x.python]


def put(cache, x, start):
    return lax.dynamic_update_slice_in_dim(cache, x, start, 1)


def one_by_one(cache, x, at):
    def step(carry, column):
        return (carry[0].at[:, carry[1]].set(column), carry[1] + 1), None

    return lax.scan(step, (cache, at), x.T)[0][0]


def each_row(cache, x, rows):
    return jax.vmap(lambda row, new, at: lax.dynamic_update_slice(row, new, (at,)))(cache, x, rows)


def places(x, at):
    return at + jnp.arange(x.shape[1])


ALL = [("state['at'] + t <= 8", "position(2, 0)")]
WRITES = {
    "a slice": (lambda c, x, s, _: put(c, x, s["at"]), ALL),
    "a scatter": (lambda c, x, s, _: c.at[:, places(x, s["at"])].set(x), ALL),
    "the first of the places": (lambda c, x, s, _: put(c, x, places(x, s["at"])[0]), ALL),
    "under jit": (lambda c, x, s, _: jax.jit(put)(c, x, s["at"] + x.shape[1] - x.shape[1]), ALL),
    "in a scan": (lambda c, x, s, _: one_by_one(c, x, s["at"]), ALL),
    "after a start token": (
        lambda c, x, s, _: c.at[:, s["at"] + 1].add(x[:, 0]),
        [("state['at'] + 2 <= 8", "position(2, 0)")],
    ),
    "a length for each row": (
        lambda c, x, s, _: each_row(c, x, s["rows"]),
        [("state['rows'] + t <= 8", "position(4, -1)")],
    ),
    "one of several counters": (
        lambda c, x, s, _: put(c, x, s["rows"][1]),
        [("state['rows'] + t <= 8", "position(4, 1)")],
    ),
    "a given position": (
        lambda c, x, _, at: put(c, x, at),
        [("inputs[1] + t <= 8", "position(1, 0)")],
    ),
    "a one-hot mask": (lambda c, x, s, _: c + x @ jax.nn.one_hot(places(x, s["at"]), 8), ALL),
    "a comparison": (
        lambda c, x, s, _: jnp.where(jnp.arange(8) == s["at"], x[:, :1], c),
        [("state['at'] + 1 <= 8", "position(2, 0)")],
    ),
    "a mask of what does not count": (lambda c, x, s, _: c + jax.nn.one_hot(s["rows"], 8), []),
    "a ring": (lambda c, x, s, _: put(c, x[:, :1], s["at"] % 8), []),
    "a clipped index": (lambda c, x, s, _: put(c, x[:, :1], jnp.minimum(s["at"], 7)), []),
    "behind a test": (
        lambda c, x, s, _: lax.cond(s["at"] < 8, lambda: put(c, x[:, :1], s["at"]), lambda: c),
        [],
    ),
    "no part of the state": (lambda c, x, s, _: c + jnp.zeros(5).at[s["at"]].set(1).sum(), []),
}


@pytest.mark.parametrize(("write", "expected"), WRITES.values(), ids=WRITES)
def test_finds_the_limit_of_a_write_that_can_leave_its_cache(write, expected):
    def add(_, state, x, at):
        cache = write(state["cache"], x, state, at)
        return state | {"cache": cache, "at": state["at"] + x.shape[1]}, x

    state = {"at": np.int32(0), "cache": np.zeros((2, 8), "f"), "rows": np.zeros(2, np.int32)}
    entry = EntryPoint(add, [np.ones((2, 3), "f"), np.int32(0)], ["(2, t)", None], ["t <= 8"])
    assert limits_of(StatefulHarness((), state, {"add": entry})) == expected


def test_finds_the_limit_of_flaxs_own_cache():
    module, x = nn.MultiHeadDotProductAttention(1, decode=True), np.ones((1, 6, 2), "f")
    shapes = jax.eval_shape(module.init, jax.random.key(0), x)
    variables = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    entries = {"step": EntryPoint("__call__", [x[:, :1]])}
    ((text, _),) = limits_of(StatefulHarness.from_linen(module, variables, entries))
    assert text.endswith("['cache_index'] + 1 <= 6")
