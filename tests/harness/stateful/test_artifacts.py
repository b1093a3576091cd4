"""One artifact for all entry points, in each of our own formats."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcross import EntryPoint, StatefulHarness
from jaxcross.converters.backends import ONNX
from jaxcross.converters.folders import size_of
from jaxcross.converters.loaders.layout import Layout
from jaxcross.converters.runtimes.remote.server import RemoteError
from jaxcross.converters.runtimes.web import servers
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.example import Row
from jaxcross.harness.models.runs.reference import with_calibration
from jaxcross.harness.tasks.conversion import Conversion, replay
from jaxcross.harness.verdicts.replays import Replayed
from tests.converters.programs import floats, started
from tests.harness.models.recorded import reference_of, script_of

LENGTH, WIDTH = 160, 256


def extend(w, state, x):
    """Four heads share two of keys. `gain` is never written, and `steps` is of a carried dtype."""
    at = state["seen"] + jnp.arange(x.shape[0])
    q, k, v = jnp.split((x @ w * state["gain"]).reshape(1, -1, 8, WIDTH // 8), [4, 6], axis=2)
    keys, values = (
        jax.lax.dynamic_update_slice_in_dim(state[name], new, at[0], 1)
        for name, new in (("keys", k), ("values", v))
    )
    y = jax.nn.dot_product_attention(q, keys, values, mask=jnp.arange(LENGTH) <= at[:, None])
    changed = {"keys": keys, "values": values, "seen": at[-1] + 1, "steps": state["steps"] + 1}
    return state | changed, {"y": y.reshape(x.shape[0], -1)}


def chat(model, rng):
    for length in (5, 1, 1, 3, 1):
        (model.prefill if length > 1 else model.decode)(
            floats(length, WIDTH, seed=rng.integers(999))
        )
    model.forget()
    model.decode(floats(1, WIDTH))


@functools.cache
def recorded():
    cache = np.zeros((1, LENGTH, 2, WIDTH // 8), np.float32)
    state = {"keys": cache, "values": cache, "seen": 0, "steps": np.uint32(2**32 - 2)}
    entries = {
        "prefill": EntryPoint(extend, [floats(5, WIDTH)], ["(t, _)"], [f"t <= {LENGTH}"]),
        "decode": EntryPoint(extend, [floats(1, WIDTH)]),
        "forget": EntryPoint(lambda _, state: (state | {"seen": 0}, None)),
    }
    weights = floats(WIDTH, WIDTH) / 16
    harness = StatefulHarness(weights, state | {"gain": 1 + floats(WIDTH) / 9}, entries, chat)
    script = script_of(harness, count=1)
    return script.model, reference_of(script).trials


def converted(name, folder):
    model, trials = recorded()
    program = with_calibration(
        model, model.program(Row("m", "m")), lambda: trials.runs, is_real=True
    )
    conversion = Conversion(started(name), program)
    conversion.convert(folder)
    return conversion


@pytest.mark.parametrize(
    "name",
    [
        *(pytest.param(name, marks=pytest.mark.quick) for name in ("onnx", "litert")),
        *("tfjs", "tensorflow", "onnx@openvino"),
    ],
)
def test_agrees_with_jax_call_by_call_and_has_the_weights_once(name, tmp_path):
    (model, trials), column = recorded(), converted(name, tmp_path)
    session, (run,) = column.load(tmp_path), trials.runs
    assert len(run.steps) == 7
    for runs in ([run], list(run.single_calls()), [run]):
        replays = [replay(session, each) for each in runs]
        assert Replayed(trials.with_runs(runs), replays).verdict().fault is None
    column.close()
    assert size_of(tmp_path) < 1.5 * model.weights[0].nbytes


@pytest.mark.parametrize(
    ("name", "share", "decibels"),
    [
        ("onnx+int8", 0.35, 30),
        ("litert+int8", 0.35, 30),
        ("onnx+int4", 0.25, 14),
        ("litert+int4", 0.25, 14),
    ],
)
def test_quantised_weights_stand_once_too(name, share, decibels, tmp_path):
    (model, trials), column = recorded(), converted(name, tmp_path)
    (run,) = trials.runs
    found = replay(column.load(tmp_path), run, with_state=False)
    own, ours = (
        np.concatenate([y for step in h.steps for y in step.outputs]) for h in (run, found)
    )
    assert 20 * np.log10(np.linalg.norm(own) / np.linalg.norm(ours - own)) > decibels
    assert size_of(tmp_path) < share * model.weights[0].nbytes + 15_000


def test_a_state_that_is_lost_with_its_process_is_an_error_and_no_mismatch(tmp_path):
    conversion, (run, *_) = converted("tfjs", tmp_path), recorded()[1].runs
    session, node = conversion.load(tmp_path), servers.node().process
    node.kill()
    node.wait()
    with pytest.raises(RemoteError, match="the state is lost"):
        session.call(run.steps[0].entry, run.steps[0].inputs)
    assert not Replayed(recorded()[1].with_runs([run]), [replay(session, run)]).verdict().fault


def test_a_layout_of_a_later_version_is_refused(tmp_path):
    (tmp_path / "state.json").write_text('{"format_version": 2}')
    with pytest.raises(ValueError, match="Upgrade jaxcross"):
        Layout.read(tmp_path)


def test_the_layout_pairs_only_what_a_call_uses_and_onnx_writes_the_cache_in_place(tmp_path):
    converted("onnx", tmp_path)
    layout = Layout.read(tmp_path)
    names, decode = [leaf.name for leaf in layout.state], layout.entries["decode"]
    assert [names[index] for index in decode.in_place] == ["state.keys", "state.values"]
    assert "state.gain" in decode.inputs
    assert "new_state.gain" not in decode.outputs
    assert (layout.entries["forget"].inputs, layout.entries["forget"].outputs) == (
        [],
        ["new_state.seen"],
    )
    graph = ONNX.load().load(tmp_path / "decode.onnx").graph
    assert [node.op_type for node in graph.node].count("ScatterND") == 2
    read = {name for node in graph.node for name in node.input}
    assert {weight.name for weight in graph.initializer} <= read


@pytest.mark.parametrize("name", ["onnx+int4", "litert+int4"])
def test_a_tied_table_that_one_token_is_looked_up_in_is_a_dense_layer(name, tmp_path):
    def extend(table, state, tokens):
        return state + 1, jnp.tanh(jnp.asarray(table)[tokens]) @ table.T

    entries = {"decode": EntryPoint(extend, [np.array([3], np.int32)])}
    model = Model.of(StatefulHarness(floats(200, 64), 0, entries))
    converter = started(name)
    converter.convert_stateful(model.program(Row("m", "m")), tmp_path)
    assert converter.summary.multiply_adds == {"int4": 1}


@pytest.mark.parametrize("interleaved", [False, True])
def test_a_rotary_embedding_is_one_gather_of_each_step(interleaved, tmp_path):
    def rotate(_, seen, x):
        angles = (seen + jnp.arange(3))[:, None, None] * 0.7 ** jnp.arange(4)
        a, b = (x[..., ::2], x[..., 1::2]) if interleaved else jnp.split(x, 2, -1)
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        join = jnp.stack if interleaved else jnp.concatenate
        return seen + 3, join([a * cos - b * sin, b * cos + a * sin], -1).reshape(x.shape)

    x, converter = floats(1, 3, 2, 8), started("onnx")
    model = Model.of(StatefulHarness(None, 5, {"step": EntryPoint(rotate, [x])}))
    converter.convert_stateful(model.program(Row("m", "m")), tmp_path)
    (found,) = converter.load_stateful(tmp_path).call("step", [x])
    np.testing.assert_allclose(found, rotate(None, 5, x)[1], atol=1e-5)
    graph = ONNX.load().load(tmp_path / "step.onnx").graph
    assert "Slice" not in {node.op_type for node in graph.node}
