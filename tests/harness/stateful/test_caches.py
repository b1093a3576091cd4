"""A cache is written where it lies, and read only as far as it is filled."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcross import EntryPoint, StatefulHarness
from jaxcross.converters.loaders.litert import MIN_BUFFERED_BYTES, BufferedArray
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.example import Row
from tests.converters.programs import floats, quick_jit, started
from tests.support import jaxcross, write

LENGTH = 150
COLUMNS = ("onnx", "litert")


def opened(columns, state, entry, folder):
    """Yields each column's converter and session. They share the model, and JAX's compilation."""
    program = Model.of(StatefulHarness((), state, {"step": entry})).program(Row("m", "m"))
    for column in columns:
        converter = started(column)
        (folder / column).mkdir()
        converter.convert_stateful(program, folder / column)
        yield converter, converter.load_stateful(folder / column)


def in_each_column(step, state, calls, folder):
    return [session for _, session in opened(COLUMNS, state, EntryPoint(step, calls[0]), folder)]


def follow(sessions, step, state, calls):
    """Compares each session's calls with JAX's, and returns JAX's state."""
    step, expected = quick_jit(step), []
    for inputs in calls:
        state, y = step((), state, *inputs)
        expected.append(np.asarray(y))
    for session in sessions:
        found = [np.array(session.call("step", inputs)[0]) for inputs in calls]
        assert [y.shape for y in found] == [y.shape for y in expected]
        np.testing.assert_allclose(np.concatenate(found), np.concatenate(expected), atol=1e-5)
    return state


@pytest.mark.parametrize("order", ["blhd", "bhld", "lbhd", "bhdl"])
@pytest.mark.parametrize("batch", [1, 2])
def test_attends_to_a_cache_in_any_order_of_its_axes(batch, order, tmp_path):
    def step(_, state, q, new):
        at, axis = state["seen"], order.index("l")
        new = jnp.einsum(f"blhd->{order}", new)
        k, v = (
            jax.lax.dynamic_update_slice_in_dim(state[name], new * gain, at, axis)
            for name, gain in (("k", 1), ("v", 2))
        )
        scores = jnp.einsum(f"bhgd,{order}->bhgl", q, k)
        shares = jax.nn.softmax(jnp.where(jnp.arange(LENGTH) <= at, scores, -1e30))
        y = jnp.einsum(f"bhgl,{order}->bhgd", shares, v)
        return {"k": k, "v": v, "seen": at + 1}, y

    cache = np.einsum(f"blhd->{order}", np.zeros((batch, LENGTH, 3, 8), np.float32))
    queries, keys = floats(LENGTH, batch, 3, 2, 8), floats(LENGTH, batch, 1, 3, 8, seed=1)
    calls = list(map(list, zip(queries, keys, strict=True)))
    state = {"k": cache, "v": cache, "seen": np.int32(0)}
    # NaN would show, if it were read.
    unread = np.where(np.indices(cache.shape)[order.index("l")] < 64, cache, np.nan)
    sessions = in_each_column(step, state, calls, tmp_path)
    follow(sessions, step, state, calls)
    for session in sessions:
        session.set_state([unread, np.array(0, np.int32), unread])
    follow(sessions, step, state, calls[:64])


MASKS = {
    "causal": lambda keys, at: keys <= at,
    "a window": lambda keys, at: (keys <= at) & (keys > at - 5),
    "by head": lambda keys, at: keys <= at * jnp.arange(1, 5)[:, None, None] // 4,
    "the far end too": lambda keys, at: (keys <= at) | (keys == LENGTH - 1),
    "none shown at first": lambda keys, at: keys < at - 3,
}


@pytest.mark.parametrize("mask", MASKS)
def test_several_queries_and_shared_keys_under_any_mask(mask, tmp_path):
    def step(_, state, q, new):
        cache = jax.lax.dynamic_update_slice_in_dim(state["cache"], new, state["seen"], 1)
        shown = MASKS[mask](jnp.arange(LENGTH), state["seen"] + jnp.arange(3)[:, None])
        y = jax.nn.dot_product_attention(q, cache, cache, mask=shown)
        return {"cache": cache, "seen": state["seen"] + 3}, y

    calls = [[floats(2, 3, 4, 8, seed=i), floats(2, 3, 2, 8, seed=i)] for i in range(LENGTH // 3)]
    state = {"cache": floats(2, LENGTH, 2, 8), "seen": np.int32(0)}
    follow(in_each_column(step, state, calls, tmp_path), step, state, calls)


def test_a_cache_for_each_layer_of_a_scan(tmp_path):
    def step(_, state, x):
        def layer(x, cache):
            cache = jax.lax.dynamic_update_slice_in_dim(cache, x, state["seen"], 1)
            shown = jnp.arange(LENGTH)[None] <= state["seen"]
            return jnp.tanh(x + jax.nn.dot_product_attention(x, cache, cache, mask=shown)), cache

        y, caches = jax.lax.scan(layer, x, state["caches"])
        return {"caches": caches, "seen": state["seen"] + 1}, y

    calls = [[floats(1, 1, 4, 64, seed=i)] for i in range(70)]
    state = {"caches": np.zeros((8, 1, LENGTH, 4, 64), np.float32), "seen": np.int32(0)}
    follow(in_each_column(step, state, calls, tmp_path), step, state, calls)


def stacked_step(arrange=list, extra=lambda cache: 0, shift=0):
    """As keras-hub keeps a cache: [batch, layers, keys and values, length, heads, depth]."""

    def step(_, state, q, new):
        layers, at, y = [], state["seen"], extra(state["cache"])
        for layer in range(2):
            k, v = (
                jax.lax.dynamic_update_slice_in_dim(
                    old, new * (1 + layer + side / 2), at + shift * layer, 1
                )
                for side, old in enumerate(jnp.unstack(state["cache"][:, layer], axis=1))
            )
            scores = jnp.einsum("bqhd,bkhd->bhqk", q, k)
            shares = jax.nn.softmax(jnp.where(jnp.arange(LENGTH) <= at - 62, scores, -1e9))
            y += jnp.einsum("bhqk,bkhd->bqhd", shares, v)
            layers.append(jnp.stack([k, v], 1))
        return {"cache": jnp.stack(arrange(layers), 1), "seen": at + 2}, y

    return step


STACKED = {"cache": 1 + floats(2, 2, 2, LENGTH, 2, 4) ** 2, "seen": np.int32(60)}
# The first call sees no key, and the third is written past those that it sees. In the last, the
# keys that are seen score lower than the mask's fill, so that the hidden keys get all the weight.
STEPS = [[floats(2, 2, 2, 4, seed=i), floats(2, 2, 2, 4, seed=i + 9)] for i in range(4)]
STEPS[3][0] = np.full_like(STEPS[3][0], -1e10)


def test_a_stacked_cache_is_written_in_place_and_read_as_far_as_a_finite_mask_allows(tmp_path):
    sessions = in_each_column(stacked_step(), STACKED, STEPS, tmp_path)
    state = follow(sessions, stacked_step(), STACKED, STEPS)
    unread = STACKED["cache"].copy()
    unread[:, :, :, 128:] = np.nan
    for session in sessions:
        assert session.layout.entries["step"].in_place == [0]
        np.testing.assert_array_equal(session.get_state()[0], state["cache"])
        session.set_state([unread, np.array(64, np.int32)])
    follow(sessions, stacked_step(), {**STACKED, "seen": np.int32(64)}, STEPS[:1])


@pytest.mark.parametrize(
    "change", [{"arrange": lambda xs: xs[::-1]}, {"extra": lambda x: x[0, 0, 0, 60]}, {"shift": 1}]
)
def test_a_stacked_cache_that_moves_or_is_read_as_it_was_is_copied(change, tmp_path):
    step = stacked_step(**change)
    ((_, session),) = opened(["onnx"], STACKED, EntryPoint(step, STEPS[0]), tmp_path)
    state = follow([session], step, STACKED, STEPS[:2])
    assert not session.layout.entries["step"].in_place
    np.testing.assert_array_equal(session.get_state()[0], state["cache"])


def log(_, state, x, result=lambda x, rows: rows[:40].sum(0) + x):
    rows = jax.lax.dynamic_update_slice_in_dim(state["rows"], x, state["seen"], 0)
    return {"rows": rows, "seen": state["seen"] + x.shape[0]}, result(x, rows)


LARGE = {"rows": np.zeros((MIN_BUFFERED_BYTES // 16, 4), np.float32), "seen": np.int32(0)}
CHUNKS = [[floats(rows, 4, seed=rows)] for rows in (2, 2, 9, 1, 6)]


def logging(step, folder):
    entry = EntryPoint(step, CHUNKS[0], ["(t, _)"], ["t <= 99"])
    return next(opened(["litert"], LARGE, entry, folder))


@pytest.mark.quick
def test_litert_updates_a_large_state_in_one_buffer(tmp_path):
    converter, session = logging(log, tmp_path)
    for _ in range(2):
        state = follow([session], log, LARGE, CHUNKS[:1])
        first = session.state[0].buffer
        state = follow([session], log, state, CHUNKS[1:])
        assert session.state[0].buffer is first
        np.testing.assert_equal(session.get_state(), jax.tree.leaves(jax.device_get(state)))
        session.reset()
    assert converter.where(tmp_path / "litert").delegated > 0


@pytest.mark.parametrize(
    "result",
    [
        lambda x, rows: x[::2] + rows[:40].sum(0),
        lambda x, rows: jnp.broadcast_to(rows[:40].sum(0), (x.shape[0] // 2 + 1, 4)),
        lambda x, rows: (rows[:40] * 99).astype(jnp.int16),
    ],
)
def test_litert_copies_the_state_once_a_call_is_beyond_its_buffers(result, tmp_path):
    def step(variables, state, x):
        return log(variables, state, x, result)

    _, session = logging(step, tmp_path)
    state = follow([session], step, LARGE, CHUNKS)
    assert not any(isinstance(leaf, BufferedArray) for leaf in session.state)
    np.testing.assert_equal(session.get_state(), jax.tree.leaves(jax.device_get(state)))


@pytest.mark.parametrize("dtype", [np.int16, np.complex64])
def test_litert_gives_back_a_leaf_that_is_only_written_and_is_beyond_its_buffers(dtype, tmp_path):
    def step(variables, state, x):
        logged, y = log(variables, state, x)
        return {**logged, "last": (x[0] * 99).astype(dtype)}, y

    state = {**LARGE, "last": np.zeros(4, dtype)}
    ((_, session),) = opened(["litert"], state, EntryPoint(step, CHUNKS[0]), tmp_path)
    state = follow([session], step, state, CHUNKS[:2])
    np.testing.assert_equal(session.get_state(), jax.tree.leaves(jax.device_get(state)))


def test_a_package_keeps_a_large_state_in_litert_too(tmp_path):
    source = """
        import jax
        import numpy as np

        import jaxcross

        def add(_, state, x):
            rows = jax.lax.dynamic_update_slice_in_dim(state["rows"], x, state["seen"], 0)
            return {"rows": rows, "seen": state["seen"] + 1}, rows[:9].sum(0)

        state = {"rows": np.zeros((2**16, 4), np.float32), "seen": 0}
        entries = {"add": jaxcross.EntryPoint(add, [np.ones((1, 4), np.float32)])}
        jaxcross.example("log")(lambda: jaxcross.StatefulHarness((), state, entries))
    """
    write(tmp_path / "models.py", source)
    flags = ["--harness_file=models.py", "--converters=litert", "--trials=1", "--jobs=1"]
    done = jaxcross("package", *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    code = """if True:
        import sys, unittest
        sys.modules["jax"] = sys.modules["jaxcross"] = None
        from log_litert import Session
        session = Session()
        assert [session.add([[1.0] * 4])[0] for _ in range(3)] == [1, 2, 3]
        assert type(session._model.session.state[0]).__name__ == "BufferedArray"
        session.reset()
        assert session.add([[1.0] * 4])[0] == 1
        unittest.main("test_replay")
    """
    (package,) = (tmp_path / "jaxcross-packages").iterdir()
    subprocess.run([sys.executable, "-c", code], cwd=package, check=True)
