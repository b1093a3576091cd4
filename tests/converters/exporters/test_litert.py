import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from jax import lax

from jaxcross.converters.exporters.litert import file
from jaxcross.converters.exporters.tensorflow.convert import lower
from tests.converters.passes.support import linen
from tests.converters.programs import assert_agrees, floats, loaded, program_of, started

X = floats(2, 8, 8, 4)


def versions(content):
    names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    codes = schema.ModelT.InitFromPackedBuf(content).operatorCodes
    return {names[max(c.builtinCode, c.deprecatedBuiltinCode)]: c.version for c in codes}


def test_operators_have_the_versions_that_tensorflows_converter_gives_them(tmp_path):
    grouped = nn.Conv(4, (3, 3), feature_group_count=2)
    dilated = nn.Conv(4, (3, 3), kernel_dilation=2, feature_group_count=4)
    net = linen(nn.Sequential([grouped, dilated, nn.ConvTranspose(3, (2, 2), (2, 2)), nn.relu]), X)

    def model(x, flags, at, small):
        moved = [flags.T, flags[::2, 1:], flags[at], jnp.broadcast_to(at, (9, 40, 2))]
        return [net(x), *moved, small.astype(jnp.float32), nn.gelu(x)]

    inputs = [X, floats(4, 3) > 0, np.int32([1, 2]), np.int8([1, 2])]
    program = program_of(model, inputs)
    with loaded(started("litert"), program, tmp_path) as run:
        assert_agrees(run, program, inputs)
    function = tf.function(lower(model, program.input_specs), autograph=False)
    concrete = function.get_concrete_function(*map(tf.constant, inputs))
    theirs = versions(
        tf.lite.TFLiteConverter.from_concrete_functions([concrete], function).convert()
    )
    ours = versions((tmp_path / "model.tflite").read_bytes())
    raised = {op: version for op, version in theirs.items() if version > 1 and op in ours}
    assert len(raised) >= 6
    assert {op: ours[op] for op in raised} == raised


@pytest.mark.quick
@pytest.mark.parametrize("limit", [file.FLATBUFFER_LIMIT, 1000])
def test_a_weight_stands_once_for_all_subgraphs_inside_or_past_the_flatbuffer(
    limit, tmp_path, monkeypatch
):
    def model(w, x):
        return [lax.fori_loop(0, 3, lambda _, h: jnp.tanh(h @ w), x @ w)]

    monkeypatch.setattr(file, "FLATBUFFER_LIMIT", limit)
    weight = floats(128, 128) / 12
    program = program_of(model, [floats(2, 128)], [weight], ["b, _"])
    with loaded(started("litert"), program, tmp_path) as run:
        assert_agrees(run, program, [floats(3, 128)])
    content = (tmp_path / "model.tflite").read_bytes()
    assert len(content) < 1.1 * weight.nbytes
    buffers = schema.ModelT.InitFromPackedBuf(content).buffers
    assert any(buffer.offset for buffer in buffers) == (limit == 1000)


def test_a_symbolic_model_can_be_allocated_before_it_is_resized(tmp_path):
    program = program_of(lambda x: [x.reshape(-1, 4).sum(0)], [floats(8)], shapes=["4 * b"])
    started("litert").convert(program, tmp_path)
    interpreter = Interpreter(str(tmp_path / "model.tflite"))
    interpreter.allocate_tensors()
    (details,) = interpreter.get_input_details()
    assert (list(details["shape"]), list(details["shape_signature"])) == ([4], [-1])


def test_a_dense_layer_is_fully_connected_at_batch_one_and_has_its_modules_name(tmp_path):
    x = floats(1, 16)
    net = linen(nn.Sequential([nn.Dense(8), nn.relu]), x)
    started("litert").convert(program_of(lambda x: [-net(x)], [x]), tmp_path)
    content = (tmp_path / "model.tflite").read_bytes()
    assert list(versions(content)) == ["FULLY_CONNECTED", "NEG"]
    names = b" ".join(t.name for t in schema.ModelT.InitFromPackedBuf(content).subgraphs[0].tensors)
    assert b"Sequential/layers_0/fully_connected_" in names


@pytest.mark.parametrize("dtype", [np.int32, np.bool_])
@pytest.mark.parametrize("shapes", [None, [None, "(n,)"]])
def test_a_branch_that_gives_a_constant_or_a_size_can_be_taken_again(shapes, dtype, tmp_path):
    def model(flag, x):
        fixed = jnp.arange(4).astype(dtype), jnp.asarray(x.shape[0], dtype)
        rows, count = lax.cond(flag, lambda: fixed, lambda: (jnp.resize(x[0], 4), x[0]))
        return [rows * x[0], count]

    x = np.ones(3, dtype)
    program = program_of(model, [np.array(True), x], shapes=shapes)
    with loaded(started("litert"), program, tmp_path) as run:
        for flag in (True, False, True, False, True):
            assert_agrees(run, program, [np.array(flag), x])
