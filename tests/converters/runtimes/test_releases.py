"""Files are right, or are refused at load, in older releases and without XNNPACK."""

import subprocess
import sys

import flax.linen as nn
import jax
import numpy as np
import pytest

from benchmarks.releases.writing import Writer
from jaxcross.converters.backends import NoSuchReleaseError
from jaxcross.converters.columns.graphs import abilities_of, pipeline_of
from jaxcross.converters.exporters.litert import file
from jaxcross.converters.loaders import litert
from jaxcross.converters.loaders.session import Settings
from jaxcross.converters.registry import new_converter
from jaxcross.converters.runtimes.onnx_files import graphs_in, nodes_of
from jaxcross.converters.runtimes.remote.server import RemoteError
from jaxcross.converters.stateful import PLAIN, StatefulProgram
from jaxcross.harness.zoo.weights import random_weights
from tests.converters.programs import assert_agrees, floats, loaded, program_of, started
from tests.converters.quantising.support import Case, conv, drawn, kernels, snr_db, weights
from tests.support import ROOT

LEVELS = np.random.default_rng(0).integers(-200, 200, (64, 32)).clip(-128, 127).astype("f")


@pytest.mark.parametrize(
    ("name", "kernel", "floor"), [("litert+int8", LEVELS, 35), ("litert+int4", weights(64, 32), 17)]
)
def test_a_dense_layer_is_right_without_xnnpack(name, kernel, floor, tmp_path):
    case = Case(lambda w, x: jax.nn.relu(x @ w), [kernel], drawn(4, 64))
    case.run(name, tmp_path)
    session = litert.load(tmp_path, Settings(xnnpack=False))
    assert snr_db(case.expected, session(case.inputs)[0]) > floor
    assert not session.facts().delegated


@pytest.mark.parametrize(("offset", "adds"), [(0, 0), (1000, 1)])
def test_a_float16_convolution_has_a_float16_bias_unless_that_spoils_it(offset, adds, tmp_path):
    arrays = [weights(3, 3, 16, 16), floats(16) + offset]
    case = Case(lambda w, bias, x: conv(x, w) + bias, arrays, drawn(1, 4, 4, 16))
    case.run("litert+fp16", tmp_path)
    found = kernels(tmp_path)
    assert (found["DEQUANTIZE float16"], found["ADD float32 float32"]) == (2, adds)
    assert abs(case.found - case.expected).max() < 5e-3


@pytest.mark.parametrize(
    ("name", "oldest"),
    [("litert+int8", "TensorFlow Lite 2.13"), ("litert+int8@2.9.1", "TensorFlow Lite 2.7")],
)
def test_a_static_dense_layer_is_kept_from_the_releases_that_get_it_wrong(name, oldest, tmp_path):
    case = Case(lambda w, x: x @ w, [weights(64, 32)], drawn(4, 64))
    converter = new_converter(name, {"mode": "static"})
    converter.convert(case.program, tmp_path)
    assert converter.where(tmp_path).oldest_runtime == oldest


@pytest.mark.parametrize(
    ("name", "oldest"),
    [("litert+int8", "ai-edge-litert 2.1.3"), ("litert+int8@2.0.3", "TensorFlow Lite 2.7")],
)
def test_an_int8_product_is_kept_from_the_releases_that_get_it_wrong(name, oldest, tmp_path):
    case = Case(lambda x: x @ x.swapaxes(1, 2), [], drawn(2, 4, 8))
    converter = new_converter(name, {"integer_io": True})
    converter.convert(case.program, tmp_path)
    assert converter.where(tmp_path).oldest_runtime == oldest


@pytest.mark.parametrize(
    ("name", "shapes", "oldest"),
    [
        ("litert", ["b, ..."], "TensorFlow Lite 2.7"),
        ("litert+int4", None, "TensorFlow Lite 2.7"),
        ("litert+int4", ["b, ..."], "ai-edge-litert 1.3"),
        ("litert+int4@1.2.0", ["b, ..."], "TensorFlow Lite 2.7"),
    ],
)
def test_a_resized_dynamic_convolution_is_kept_from_the_releases_that_crash(
    name, shapes, oldest, tmp_path
):
    program = program_of(
        lambda w, x: [conv(x, w)], [floats(2, 4, 4, 16)], [weights(3, 3, 16, 16)], shapes
    )
    (converter := new_converter(name)).convert(program, tmp_path)
    assert converter.where(tmp_path).oldest_runtime == oldest


def test_a_dense_layer_with_16_bit_activations_is_kept_from_the_releases_without_it(tmp_path):
    case = Case(lambda w, x: x @ w, [weights(64, 32)], drawn(4, 64))
    converter = new_converter("litert+int8@2.14.0", {"activation_bits": 16})
    converter.convert(case.program, tmp_path)
    assert converter.where(tmp_path).oldest_runtime == "TensorFlow Lite 2.7"
    with pytest.raises(NoSuchReleaseError, match=r"needs ONNX Runtime 1\.18"):
        new_converter("onnx+int8@1.17.3", {"activation_bits": 16}).convert(case.program, tmp_path)


def halving(x):
    return [jax.lax.fori_loop(0, x.shape[0], lambda _, y: y / 2 + x, x) @ weights(4, 4)]


def branching(x):
    return [jax.lax.cond(x[0, 0] > 0, lambda: x / 2 + x * x, lambda: x * x - x)]


def strided(x):
    return [conv(x.reshape(1, -1, 4, 1).repeat(2, 1).repeat(4, 3), weights(3, 1, 1, 4), 2, 4)]


def test_a_loop_of_symbolic_size_keeps_xnnpack_in_the_installed_release(tmp_path):
    program = program_of(halving, [floats(5, 4)], shapes=["b, _"])
    with loaded(converter := started("litert"), program, tmp_path) as model:
        assert_agrees(model, program, [floats(3, 4)])
        assert converter.where(tmp_path).delegated


@pytest.mark.slow
@pytest.mark.parametrize("fn", [halving, branching, strided])
def test_the_usual_file_is_right_at_each_new_size_in_tensorflow_lite(fn, tmp_path):
    program, old = program_of(fn, [floats(5, 4)], shapes=["b, _"]), started("litert@2.14.0")
    new_converter("litert").convert(program, tmp_path)
    model = old.load(tmp_path)
    for rows in (5, 2, 6, 1):
        assert_agrees(model, program, [floats(rows, 4)])


@pytest.mark.slow
def test_the_first_ai_edge_litert_takes_a_scalar(tmp_path):
    program = program_of(lambda x, y: [x * y], inputs := [floats(3), floats()])
    with loaded(started("litert@1.0.1"), program, tmp_path) as model:
        assert_agrees(model, program, inputs)


@pytest.mark.slow
def test_onnx_runtime_1_11_scatters_more_rows_than_there_are_results(tmp_path):
    def fn(x, ids):
        return [jax.ops.segment_sum(x[:, :2], ids, 90), jax.ops.segment_sum(x, ids, 90)]

    inputs = [floats(6000, 32).round(), np.int32(np.random.default_rng(0).zipf(1.5, 6000) % 90)]
    with loaded(started("onnx@1.11.1"), program := program_of(fn, inputs), tmp_path) as model:
        assert_agrees(model, program, inputs)


def test_an_onnx_file_has_no_tensor_that_nothing_reads(tmp_path):
    def fn(x):
        lstm = nn.RNN(nn.OptimizedLSTMCell(8))
        shapes = jax.eval_shape(lstm.init, jax.random.key(0), x)
        return [lstm.apply(random_weights(shapes), x), jax.lax.top_k(x, 2)[1]]

    with loaded(started("onnx"), program := program_of(fn, [floats(2, 5, 8)]), tmp_path) as model:
        assert_agrees(model, program, [floats(2, 5, 8)])
    graph = graphs_in(tmp_path)[0].graph
    nodes = list(nodes_of(graph))
    graphs = [graph, *(each.g for node in nodes for each in node.attribute)]
    read = {
        "",
        *(x for node in nodes for x in node.input),
        *(y.name for g in graphs for y in g.output),
    }
    assert {"LSTM", "If", "TopK"} <= {node.op_type for node in nodes}
    assert {node.op_type for node in nodes if not read.issuperset(node.output)} <= {"Loop"}


@pytest.mark.slow
@pytest.mark.parametrize("integer_io", [False, True])
def test_onnx_runtime_1_11_loads_a_static_convolution_beside_a_residual(integer_io, tmp_path):
    def fn(first, second, dense, x):
        y = conv(x, first)
        return conv(y + jax.nn.standardize(conv(y, second)) @ dense, first)

    arrays = [weights(3, 3, 16, 16), weights(3, 3, 16, 16, seed=1), weights(16, 16)]
    case = Case(fn, arrays, drawn(2, 8, 8, 16))
    assert case.run("onnx+int8@1.11.1", tmp_path, integer_io=integer_io) > 25


@pytest.mark.slow
def test_onnx_runtime_1_17_refuses_int4(tmp_path):
    case = Case(lambda w, x: x @ w, [weights(64, 32)], drawn(4, 64))
    new_converter("onnx+int4").convert(case.program, tmp_path)
    with pytest.raises(RemoteError, match="Unsupported model IR version"):
        started("onnx@1.17.3").load(tmp_path)


def test_weights_outside_the_flatbuffer_raise_the_oldest_runtime(monkeypatch, tmp_path):
    monkeypatch.setattr(file, "FLATBUFFER_LIMIT", 0)
    converter = new_converter("litert")
    converter.convert(program_of(lambda w, x: [x @ w], [floats(2, 8)], [floats(8, 8)]), tmp_path)
    assert converter.where(tmp_path).oldest_runtime == "TensorFlow Lite 2.14"


def test_the_first_release_gets_neither_an_update_in_place_nor_a_table_of_int8():
    converter = new_converter("litert+int8@2.7.0")
    pipeline = pipeline_of(converter.column, converter.values, has_state=True)
    assert "update_slice" not in pipeline.target.kernels
    assert not abilities_of(converter.column, converter.values).int8_tables


@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_the_sweep_shares_work_between_columns_and_still_writes_their_own_files(format, tmp_path):
    case = Case(lambda w, x: jax.nn.gelu(x @ w), [weights(64, 32)], drawn(4, 64))
    writer = Writer(StatefulProgram("test", {PLAIN: case.program}, [], []), tmp_path)
    releases = {"onnx": ["1.16.3", "1.11.1"], "litert": ["2.14.0", "2.9.1", "2.7.0"]}[format]
    for name in (f"{format}+int8", *(f"{format}+int8@{release}" for release in releases)):
        (own := tmp_path / name).mkdir()
        new_converter(name, {"mode": "static"}).convert(case.program, own)
        shared = tmp_path / writer.digest(new_converter(name, {"mode": "static"}))
        assert all(x.read_bytes() == (shared / x.name).read_bytes() for x in own.iterdir())


@pytest.mark.slow
def test_the_sweep_finds_each_file_right_or_refused_in_an_old_release(tmp_path):
    flags = "--examples=old/lowest_level", "--releases=litert@1.0.1"
    command = [sys.executable, "-m", "benchmarks.releases", *flags, f"--folder={tmp_path}"]
    subprocess.run([*command, f"--page={tmp_path / 'page.md'}"], cwd=ROOT, check=True)
    assert "Of 16 runs of a file: 12 right, 4 refused." in (tmp_path / "page.md").read_text()
