"""One run in every browser back end, on the GPU delegate and in both old runtimes."""

import sys
import uuid

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest

from jaxcross.converters.runtimes.remote.server import RemoteError, Server
from jaxcross.converters.runtimes.web import servers
from jaxcross.converters.stateful import StatefulProgram
from tests.converters.programs import assert_agrees, floats, loaded, program_of, started
from tests.converters.quantising.test_precisions import mlp
from tests.converters.runtimes.test_spellings import (
    ATTENDED,
    CONVOLVED,
    SIZED,
    attending,
    awkward,
    awkward_convolutions,
    sized_inputs,
)
from tests.support import jaxcross, write

GPUS = ["tfjs@webgl", "tfjs@webgpu", "onnx@webgpu", "litert@webgpu", "litert@gpu"]
COLUMNS = [*GPUS, "tfjs@wasm", "onnx@wasm", "litert@wasm", "onnx@1.17.3", "litert@2.14.0"]
MODELS = """
    import jax
    import jax.numpy as jnp
    import numpy as np

    import jaxcross

    W = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32) / 8
    X = np.random.default_rng(1).normal(size=(2, 64)).astype(np.float32)

    def add(name, fn, *inputs):
        jaxcross.example(name)(lambda: jaxcross.ModelHarness(fn, W, inputs))

    add("dense", lambda w, x, keep: {"y": jnp.tanh(x @ w) * keep, "big": x > 0}, X, X > 0)
    add("overflows", lambda w, x: (x * 300) ** 2, abs(X) + 1)
    add("large_integer", lambda w, ids: ids * 3 + 1, np.arange(2**24, 2**24 + 8, dtype=np.int32))
    add("sorts", lambda w, x: jnp.argsort(x @ w), X)

    @jaxcross.example("stream")
    def stream():
        def step(w, state, x):
            return jnp.tanh(state @ w + x), state.sum(1)

        return jaxcross.StatefulHarness(W, X, {"step": jaxcross.EntryPoint(step, [X])})

    @jaxcross.example("gain")
    def gain():
        def step(w, state, scalar):
            return state @ w * scalar, jnp.tanh(state + scalar)

        return jaxcross.StatefulHarness(W, X, {"step": jaxcross.EntryPoint(step, [X[0, 0]])})
"""
needs_browser = pytest.mark.skipif(not servers.chromium(), reason="Chromium is not on the PATH.")


def run(folder, examples, columns, *flags, command="run", **options):
    write(folder / "models.py", MODELS)
    given = ["--harness_file=models.py", f"--examples={examples}", f"--converters={columns}"]
    return jaxcross(command, *given, "--trials=1", "--jobs=1", *flags, cwd=folder, **options)


@pytest.mark.slow
@needs_browser
def test_small_models_pass_everywhere_say_where_and_leave_no_process(tmp_path):
    mark = uuid.uuid4().hex
    done = run(tmp_path, "dense,stream", ",".join(COLUMNS), env={"MARK": mark}, new_process=True)
    assert list(done.statuses.values()) == ["pass"] * 20
    for (_, column), cell in done.cells.items():
        where = cell["placement"]
        assert where["gpu"] == (column in GPUS)
        assert not where["gpu"] or (where["adapter"] and where["delegated"] == 1), column
        assert bool(where["oldest_runtime"]) != column.startswith("tfjs")
    assert "chromium" in done.results["environment"]["libraries"]
    left = [p for p in psutil.process_iter(["environ"]) if mark in str(p.info["environ"])]
    assert not left
    shown = jaxcross("doctor", cwd=tmp_path).stdout
    assert done.cells["dense", "tfjs@webgl"]["placement"]["adapter"] in shown
    assert "tflite-runtime-2.14.0" in shown


@pytest.mark.slow
@needs_browser
@pytest.mark.parametrize("column", GPUS)
def test_what_a_gpu_gets_wrong_is_spelled_another_way(column, tmp_path):
    inputs = [floats(4, 6), np.array([1, 2, 0, 5, 4, 3], np.int32)]
    program = program_of(awkward, inputs)
    with loaded(started(column), program, tmp_path) as model:
        assert_agrees(model, program, inputs)


@pytest.mark.slow
@needs_browser
@pytest.mark.parametrize("column", ["onnx@webgpu", "litert@webgpu", "litert@gpu", "litert@2.14.0"])
def test_grouped_strided_and_end_padded_convolutions_are_right(column, tmp_path):
    program = program_of(awkward_convolutions, CONVOLVED)
    with loaded(started(column), program, tmp_path) as model:
        assert_agrees(model, program, CONVOLVED)


class UNet(nn.Module):
    """Its grouped convolution has three channels in each group."""

    @nn.compact
    def __call__(self, x):
        skip = nn.relu(nn.Conv(6, (3, 3), padding="CIRCULAR")(x))
        y = nn.max_pool(skip, (2, 2), (2, 2))
        y = nn.gelu(nn.Conv(8, (3, 3), padding="CIRCULAR", feature_group_count=2)(y))
        y = nn.ConvTranspose(6, (3, 3), (2, 2), padding="CIRCULAR")(y)
        return [nn.Conv(1, (1, 1))(jnp.concatenate([skip, y], -1))]


def u_net(x):
    shapes = jax.eval_shape(UNet().init, jax.random.key(0), x)
    return UNet().apply(jax.tree.map(lambda w: floats(*w.shape) / 4, shapes), x)


@pytest.mark.slow
@needs_browser
def test_a_u_net_with_circular_padding_and_groups_runs_in_litert_js(tmp_path):
    inputs = [floats(2, 8, 8, 3)]
    program = program_of(u_net, inputs)
    with loaded(started("litert@webgpu"), program, tmp_path) as model:
        assert_agrees(model, program, inputs)


@pytest.mark.slow
@needs_browser
@pytest.mark.parametrize("column", ["tfjs@webgl", "tfjs@webgpu", "onnx@webgpu"])
def test_symbolic_sizes_are_right_on_a_gpu(column, tmp_path):
    with loaded(started(column), SIZED, tmp_path) as model:
        for shape in ((3, 4), (2, 1), (3, 4)):
            assert_agrees(model, SIZED, sized_inputs(*shape))


@pytest.mark.slow
@needs_browser
@pytest.mark.parametrize("column", ["onnx+int8@1.17.3", "onnx+int4@1.17.3", "onnx+int8@wasm"])
def test_quantised_dense_layers_load_in_other_builds_of_onnx_runtime(column, tmp_path):
    assert mlp().run(column, tmp_path) > (35 if "int8" in column else 15)


@pytest.mark.slow
@needs_browser
@pytest.mark.parametrize("column", ["tfjs@webgl", "litert@webgpu"])
def test_masked_attention_is_right_in_float16(column, tmp_path):
    program = program_of(attending, ATTENDED)
    with loaded(started(column, float16=True), program, tmp_path) as model:
        for ours, theirs in zip(model(ATTENDED), attending(*ATTENDED), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=0.01)


@pytest.mark.slow
@needs_browser
@pytest.mark.parametrize("column", GPUS)
def test_tied_tables_position_biases_and_halved_lengths_stay_on_the_gpu(column, tmp_path):
    def fn(table, biases, ids):
        table, biases = jnp.asarray(table), jnp.asarray(biases)
        apart = np.arange(12)[:, None] - np.arange(12) + 11
        scores = table[(ids + 1) // 2] @ table.T
        return [scores, biases[apart] * scores[0, 0], jnp.expm1(scores / 1e5) * 1e5]

    inputs, converter = [np.arange(-3, 9, dtype=np.int32)], started(column)
    program = program_of(fn, inputs, [floats(50, 32), floats(23, 32)])
    with loaded(converter, program, tmp_path) as model:
        assert_agrees(model, program, inputs)
        assert converter.where(tmp_path).delegated == 1


@pytest.mark.slow
@needs_browser
@pytest.mark.parametrize("column", ["litert@wasm", "litert@webgpu", "litert@gpu"])
def test_an_output_of_constants_alone_is_written(column, tmp_path):
    def fn(x):
        return [x + 1, jnp.full((40, 40), 3.0), jnp.arange(5), jnp.ones(3, bool), jnp.int32(7)]

    program = program_of(fn, [floats(3)])
    with loaded(started(column), program, tmp_path) as model:
        assert_agrees(model, program, [floats(3)])


@pytest.mark.slow
@needs_browser
@pytest.mark.parametrize("column", ["litert@webgpu", "litert@gpu"])
def test_a_cache_with_two_axes_is_written_at_its_position(column, tmp_path):
    def step(at, row, cache):
        return [cache.sum(1), jax.lax.dynamic_update_slice(cache, row, (at, 0))]

    cache, row = floats(8, 4), floats(1, 4, seed=1)
    entries = {"step": program_of(step, [np.int32(0), row, cache])}
    with loaded(started(column), StatefulProgram("t", entries, [cache], ["c"]), tmp_path) as model:
        for at in (2, 5):
            model.call("step", [np.int32(at), row])
        cache[[2, 5]] = row
        np.testing.assert_array_equal(model.get_state()[0], cache)


@pytest.mark.slow
@needs_browser
def test_random_bits_are_exact_in_webgl(tmp_path):
    key = np.array([0xDEADBEEF, 0x12345678], np.uint32)
    program = program_of(lambda key: [jax.random.bits(key, (3,))], [key])
    with loaded(started("tfjs@webgl"), program, tmp_path) as model:
        assert_agrees(model, program, [key])


@pytest.mark.slow
@needs_browser
def test_float16_overflows_and_webgl_loses_a_large_integer(tmp_path):
    columns = "tfjs@webgl", "litert@webgpu", "litert@gpu"
    halves = [f"--converter_option={name}.float16=true" for name in columns]
    done = run(tmp_path, "overflows,large_integer,dense", ",".join(columns), *halves)
    for column in columns:
        if column == "litert@gpu" and "SwiftShader" in done.cells["dense", column]["message"]:
            assert done.statuses["dense", column] == "unavailable"
            continue
        assert done.statuses["overflows", column] == "mismatch", column
        assert 36 < done.cells["dense", column]["accuracy"]["snr_db"] < 90
    done = run(tmp_path, "overflows,large_integer", "tfjs@webgl,tfjs@wasm", "--benchmark")
    assert list(done.statuses.values()) == ["pass", "pass", "mismatch", "pass"]
    gpu = done.cells["overflows", "tfjs@webgl"]
    assert bool(gpu["timing"]) != gpu["placement"]["software"]
    assert done.cells["overflows", "tfjs@wasm"]["timing"]["median_seconds"] > 0


@pytest.mark.slow
@needs_browser
def test_a_fallback_is_a_caveat_with_its_line_and_a_budget_forbids_it(tmp_path):
    write(tmp_path / "b.toml", '[[budget]]\nexample="*"\nconverter="*gpu"\nmax_fallbacks=0')
    done = run(tmp_path, "sorts", "litert@gpu,litert@webgpu,onnx@webgpu", "--baseline=b.toml")
    assert done.returncode == 1
    assert done.stdout.count("max_fallbacks is 0") == 3
    for cell in done.cells.values():
        (caveat,) = (each for each in cell["caveats"] if each["kind"] == "fallback")
        assert " at models.py:17" in caveat["message"]
        assert 0 < cell["placement"]["delegated"] < 1


@pytest.mark.slow
@needs_browser
def test_a_tab_that_dies_costs_one_call(tmp_path):
    program, converter = program_of(lambda x: [x + 1], [floats(3)]), started("onnx@wasm")
    with loaded(converter, program, tmp_path) as model:
        for process in psutil.Process(converter.host.server().process.pid).children(recursive=True):
            if "--type=renderer" in " ".join(process.cmdline()):
                process.kill()
        with pytest.raises(RemoteError, match="tab crashed"):
            model([floats(3)])
        assert_agrees(model, program, [floats(3)])


def test_a_runtime_that_dies_is_quoted_on_its_cause_and_not_on_a_warning():
    said = "F0 Check failed: one tensor twice\nWARNING: a plugin did not load, with error 3"
    server = Server("It", [sys.executable, "-c", f"raise SystemExit({said!r})"])
    with pytest.raises(RemoteError, match=r"exit code 1\. F0 Check failed: one tensor twice$"):
        server.request("load")


def test_no_browser_is_unavailable_with_the_remedy(tmp_path):
    done = run(tmp_path, "dense", "onnx+int8@wasm", env={"JAXCROSS_CHROMIUM": "/no/such"})
    (cell,) = done.cells.values()
    assert cell["status"] == "unavailable"
    assert "JAXCROSS_CHROMIUM is /no/such, which is no program" in cell["message"]


@pytest.mark.slow
def test_an_old_runtime_refuses_what_is_too_new_and_takes_what_is_written_for_it(tmp_path):
    columns = "onnx@1.17.3,onnx+int8@1.17.3,litert+int8@2.14.0,litert+int4@2.14.0"
    done = run(tmp_path, "dense", columns, "--converter_option=onnx@1.17.3.opset=23")
    assert list(done.statuses.values()) == ["run_error", "pass", "pass", "pass"]
    refused = done.cells["dense", "onnx@1.17.3"]
    assert refused["placement"]["oldest_runtime"] == "onnxruntime 1.23"
    assert "version" in refused["message"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "said"),
    [("onnx@1.99.7", "There is no onnxruntime 1.99.7"), ("onnx@1.1.2", "has no wheel")],
)
def test_a_release_that_cannot_be_had_is_a_clear_error(column, said, tmp_path):
    done = run(tmp_path, "dense", column)
    assert done.returncode == 2
    assert said in done.stderr
