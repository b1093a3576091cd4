"""What `lower` refuses, and the graphs that it writes."""

import inspect
import pickle
from collections import Counter

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from jax import lax
from jax.experimental import io_callback

from jaxcross.converters.exporters.tensorflow.convert import lower
from jaxcross.converters.loaders.dtypes import Dtypes
from jaxcross.converters.lowering.errors import UnsupportedError
from tests.converters.lowering.support import COLUMNS, assert_agree, case, floats
from tests.converters.programs import assert_agrees, loaded, program_of, started

pytestmark = pytest.mark.quick


def graph_of(fn, *arrays):
    specs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays]
    lowered = lower(lambda *xs: jax.tree.leaves(fn(*xs)), specs)
    return (
        tf.function(lowered, autograph=False).get_concrete_function(*map(tf.constant, arrays)).graph
    )


def ops_of(fn, *arrays):
    """The top level's ops, in order, less those that compute nothing."""
    types = [op.type for op in graph_of(fn, *arrays).get_operations()]
    return [name for name in types if name not in ("Const", "Identity", "Placeholder", "Reshape")]


def _unsupported(x):
    a = jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x)
    b = jax.scipy.linalg.schur(a)[0]
    c = jax.scipy.linalg.schur(b)[0]
    return lax.scan(lambda h, _: (jnp.linalg.eigvals(h).real * h, None), c, length=3)[0]


def test_one_error_lists_every_unsupported_primitive_with_its_line(tmp_path):
    with pytest.raises(UnsupportedError) as caught:
        started("tfjs").convert(program_of(lambda x: [_unsupported(x)], [floats(2, 2)]), tmp_path)
    first = inspect.getsourcelines(_unsupported)[1]
    found = {(r.primitive, r.place.partition(" (")[0]) for r in caught.value.refusals}
    lines = [("pure_callback", 1), ("schur", 2), ("schur", 3), ("eig", 4)]
    assert found == {(name, f"{__file__}:{first + offset}") for name, offset in lines}
    message = str(pickle.loads(pickle.dumps(caught.value)))
    assert message.startswith("No exact lowering to tfjs for: eig, pure_callback, schur\n")
    assert len(message.splitlines()) == 5


def test_effects_are_refused_but_dead_code_and_debug_prints_are_dropped():
    def harmless(x):
        jax.debug.print("{}", jax.scipy.linalg.schur(x)[0])
        return -x

    assert ops_of(harmless, floats(2, 2)) == ["Neg"]
    with pytest.raises(UnsupportedError, match=r"io_callback \(it has a side effect\)"):
        graph_of(lambda x: (io_callback(print, None, x), x), floats(2))


def test_float64_is_computed_or_refused_and_never_narrowed(tmp_path):
    x = np.array([1 + 1e-12])
    with jax.enable_x64(True):
        spec = [jax.ShapeDtypeStruct(x.shape, x.dtype)]
        (found,) = lower(lambda x: [jnp.log(x)[x.argmax()]], spec)(x)
        assert found.numpy() == pytest.approx(np.log(x[0]), rel=1e-12, abs=0)
        with pytest.raises(UnsupportedError, match="there is no float64"):
            started("tfjs").convert(program_of(lambda x: [jnp.log(x)], [x]), tmp_path)


def test_references_are_lowered_as_values():
    outside = jax.new_ref(jnp.ones(3))

    def count_up(x):
        total = jax.new_ref(x * outside[...])
        total[1:] += x[:-1]
        return [total[...]]

    (found,) = lower(count_up, [jax.ShapeDtypeStruct((3,), np.float32)])(tf.constant([1.0, 2, 4]))
    assert found.numpy().tolist() == [1, 3, 6]
    with pytest.raises(UnsupportedError, match="side effect"):
        graph_of(lambda x: (jax.ref.set(outside, ..., x), x), floats(3))


def test_each_draw_keeps_the_setting_under_which_it_was_traced():
    def draws(words):
        key, found = jax.random.wrap_key_data(words), []
        for partitionable in (True, False):
            with jax.threefry_partitionable(partitionable):
                found.append(jax.random.bits(jax.random.split(key)[1], (5,)))
        return found

    words = np.array([1, 2], np.uint32)
    found = lower(draws, [jax.ShapeDtypeStruct((2,), np.uint32)])(tf.constant(words))
    expected = [y.tolist() for y in jax.jit(draws)(words)]
    assert expected[0] != expected[1]
    assert [y.numpy().tolist() for y in found] == expected


def test_an_input_of_the_wrong_type_is_named():
    lowered = lower(lambda x: [x], [jax.ShapeDtypeStruct((2,), np.float32)])
    with pytest.raises(TypeError, match=r"Input 0 must be float32\[2\], but is int32"):
        lowered(tf.constant([1, 2]))


def test_carriers_lose_nothing_and_hide_nothing():
    words = np.array([0, 2**31, 2**32 - 1], np.uint32)
    carriers = {"uint32": "int32", "uint8": "int32", "bfloat16": "float32"}

    def restore(array, dtype):
        return Dtypes("tfjs", [], [dtype], carriers).restore([array])[0]

    (carried,) = Dtypes("tfjs", ["uint32"], [], carriers).carry([words])
    assert carried.tolist() == [0, -(2**31), -1]
    assert restore(carried, "uint32").tolist() == words.tolist()
    half = jax.ShapeDtypeStruct((), jnp.bfloat16)
    assert lower(lambda x: [-x], [half])(tf.ones((), tf.bfloat16))[0].dtype == tf.bfloat16
    with pytest.raises(ValueError, match="values that are not uint8"):
        restore(np.array([256], np.int32), "uint8")
    with pytest.raises(ValueError, match="values that are not bfloat16"):
        restore(np.array([1.001], np.float32), "bfloat16")


def test_layers_become_the_ops_that_runtimes_fuse():
    kernel, bias, dense = floats(3, 3, 2, 4), floats(4), floats(4, 4)

    def layers(x):
        x = lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")
        )
        x = nn.avg_pool(nn.relu6(x + bias), (2, 2), (2, 2))
        return nn.softmax(nn.relu(x @ dense + bias)).mean(1)

    assert ops_of(layers, floats(2, 4, 4, 2)) == [
        *["Conv2D", "BiasAdd", "Relu6", "AvgPool"],
        *["MatMul", "BiasAdd", "Relu", "Softmax", "Mean"],
    ]


def test_channels_first_costs_one_transpose_at_each_end():
    kernel, bias = floats(2, 2, 3, 3), floats(2, 1, 1)

    def layers(x):
        for _ in range(3):
            x = nn.relu(lax.conv(x, kernel, (1, 1), "SAME") + bias)
            x = lax.reduce_window(x, -np.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
        return x

    counts = Counter(ops_of(layers, floats(2, 2, 16, 16)))
    assert (counts["Transpose"], counts["BiasAdd"], counts["Relu"]) == (2, 3, 3)


def test_constants_are_folded_but_never_written_out_larger():
    table = jnp.asarray(floats(100, 100))
    assert ops_of(lambda x: x * jnp.exp(jnp.arange(3.0) + 1), floats(3)) == ["Mul"]

    def large(x):
        tied = table[x] @ table.T
        return tied, x[0] + jnp.tri(1000), jnp.zeros((1000, 1000)), jnp.tile(table, (10, 10))

    size = graph_of(large, np.arange(3, dtype=np.int32)).as_graph_def().ByteSize()
    assert table.nbytes < size < 1.5 * table.nbytes


def test_control_flow_stays_control_flow_and_every_op_is_plain():
    def loop(x):
        step = lambda h, row: (lax.cond(row[0] > 0, jnp.sin, jnp.sort, h + row), h)  # noqa: E731
        return lax.scan(step, x[0], x)

    graph = graph_of(loop, floats(1000, 2)).as_graph_def()
    ops = [node.op for node in graph.node]
    ops += [node.op for function in graph.library.function for node in function.node_def]
    assert {"StatelessWhile", "StatelessIf"} <= set(ops)
    assert len(ops) < 200
    assert not [op for op in ops if "Xla" in op or "PyFunc" in op]


def test_a_guard_is_left_out_with_a_note_but_a_callback_in_a_branch_is_refused(tmp_path):
    converter, x = started("onnx"), floats(3)
    guarded = program_of(lambda x: [eqx.error_if(x, x[0] > 9, "large") * 2], [x])
    with loaded(converter, guarded, tmp_path) as run:
        assert_agrees(run, guarded, [x])
    (note,) = converter.notes
    assert note.startswith("The guard at test_lowering.py:")

    def looked_up(x):
        return lax.cond(x[0] > 9, lambda: jax.pure_callback(np.sin, x, x), lambda: x)

    with pytest.raises(UnsupportedError, match="pure_callback"):
        graph_of(looked_up, x)


@pytest.mark.parametrize("target", COLUMNS)
def test_one_device_zeta_and_a_half_precision_product(target):
    def on_mesh(x):
        mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("data",))
        spec = jax.sharding.PartitionSpec("data")
        gather = lambda p: lax.all_gather(p, "data")[0] + lax.psum(p, "data")  # noqa: E731
        return jax.shard_map(gather, mesh=mesh, in_specs=spec, out_specs=spec)(x)

    s, q = (
        np.float32([1, 0.5, 2, 3, 2, 2.5, 1.01, 30]),
        np.float32([2, 2, -1, -2, -2.5, -2.5, 9, 0.7]),
    )
    halves = lambda x: jnp.dot(x, x.T, precision=lax.DotAlgorithmPreset.F16_F16_F16)  # noqa: E731
    cases = [
        case("shard_map", on_mesh, floats(4, 2)),
        case("zeta", lax.zeta, s, q),
        case("polygamma", lax.polygamma, np.float32([0, 1, 2, 3]), np.float32([0.5, 1, 7, 0.2])),
        case("float16", halves, floats(3, 4), rtol=1e-3),
    ]
    assert_agree(target, cases)
