"""The verifier, the printer and the interpreter."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxcross.converters.exporters.litert.kernels import KERNELS as LITERT_KERNELS
from jaxcross.converters.exporters.litert.target import PIPELINE as LITERT
from jaxcross.converters.exporters.onnx.target import pipeline
from jaxcross.converters.exporters.tensorflow.target import PIPELINE as TENSORFLOW
from jaxcross.converters.exporters.tfjs.kernels import KERNELS as TFJS_KERNELS
from jaxcross.converters.exporters.tfjs.target import PIPELINE as TFJS
from jaxcross.converters.ir.conditions import smallest_sizes
from jaxcross.converters.ir.graph import FLOAT32, INT32, Op, Type, Value
from jaxcross.converters.ir.interpreter import interpret
from jaxcross.converters.ir.ops import InvalidError
from jaxcross.converters.ir.ops.layers import LINEAR
from jaxcross.converters.ir.printer import text_of
from jaxcross.converters.ir.verify import verify
from jaxcross.converters.lowering.graph_builder import GraphBuilder
from jaxcross.converters.passes.pipeline import compile_jaxpr
from tests.converters.programs import floats

pytestmark = pytest.mark.quick
MATRIX = Type((2, 3), FLOAT32)


def one_node(op, *types):
    g = GraphBuilder()
    g.block.params = [Value(each) for each in types]
    g.block.results = g.add_node(op, g.block.params)
    return g.block


@pytest.mark.parametrize(
    ("op", "types", "words"),
    [
        (Op("add", (MATRIX,)), [MATRIX, Type((2, 3), INT32)], "dtypes differ"),
        (Op("add", (MATRIX,)), [MATRIX, Type((3,), FLOAT32)], "ranks differ"),
        (Op("exp", (Type((2, 3), INT32),)), [Type((2, 3), INT32)], "does not take this dtype"),
        (Op("transpose", (MATRIX,), {"permutation": (1, 0)}), [MATRIX], r"gives float32\[3, 2\]"),
        (Op("reshape", (Type((5,), FLOAT32),)), [MATRIX], "number of elements"),
        (
            Op("matmul", (MATRIX,), {"transpose_a": False, "transpose_b": False}),
            [MATRIX, MATRIX],
            "do not fit",
        ),
        (Op("fly", (MATRIX,)), [MATRIX], "no such op"),
    ],
)
def test_the_verifier_names_the_op_and_the_rule_that_it_breaks(op, types, words):
    with pytest.raises(InvalidError, match=f"^{op.name}.*{words}"):
        verify(one_node(op, *types))


def test_the_verifier_finds_a_value_that_is_read_too_early():
    block = one_node(Op("neg", (MATRIX,)), MATRIX)
    verify(block)
    block.params = []
    with pytest.raises(InvalidError, match="read before it is made"):
        verify(block)


class Net(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.max_pool(nn.relu(nn.Conv(4, (3, 3), name="stem")(x)), (2, 2), (2, 2), "SAME")
        x = nn.ConvTranspose(4, (2, 2), (2, 2))(nn.Conv(4, (3, 3), feature_group_count=4)(x))
        x = nn.LayerNorm()(nn.avg_pool(x, (3, 3), padding="SAME")).reshape(x.shape[0], -1, 4)
        x = nn.gelu(nn.SelfAttention(2)(x))
        step = lambda h, row: (lax.cond(row[0, 0] > 0, jnp.sin, jnp.sort, h + row), h)  # noqa: E731
        return lax.scan(step, x[:, 0], x.swapaxes(0, 1))[1].argmax(0), x


@pytest.fixture(scope="module")
def net():
    x = floats(2, 4, 4, 3)
    shapes = jax.eval_shape(Net().init, jax.random.key(0), x)
    variables = jax.tree.map(lambda leaf: floats(*leaf.shape) / 2, shapes)
    (spec,) = jax.export.symbolic_args_specs([x], ["b, ..."])
    jaxpr = jax.make_jaxpr(lambda x: Net().apply(variables, x))(spec)
    return jaxpr, x, jax.jit(Net().apply)(variables, x), variables


@pytest.mark.parametrize("chosen", [pipeline(17), pipeline(23), LITERT, TFJS, TENSORFLOW])
def test_the_interpreter_agrees_with_jax_after_every_pass(chosen, net):
    jaxpr, x, expected, _ = net
    names = []

    def watch(name, block):
        names.append(name)
        for found, wanted in zip(interpret(block, [x]), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4, err_msg=name)

    compile_jaxpr(jaxpr, chosen, watch)
    assert names[1:] == [each.name for each in chosen.passes()]


def test_the_printer_shows_types_modules_lines_and_inner_blocks(net):
    text = text_of(compile_jaxpr(net[0], LITERT).block)
    assert text.startswith("block(%0: float32[b, 4, 4, 3]):")
    (line,) = (line for line in text.splitlines() if "= conv2d(" in line and "relu" in line)
    assert "float32[3, 3, 3, 4]" in line
    assert "# Net/stem test_ir.py:" in line
    assert "= while(" in text
    assert "\n        block(" in text


def test_weights_are_views_of_the_models_own_memory():
    weights = floats(300, 200)
    block = compile_jaxpr(jax.make_jaxpr(lambda x: x @ weights)(floats(1, 300)), LITERT).block
    (node,) = block.nodes
    assert node.args[1].shape == (200, 300)
    assert np.shares_memory(node.args[1].const, weights)


def test_stand_in_sizes_meet_the_constraints():
    shape = jax.export.symbolic_shape("4 * b, t", constraints=["t >= 3"])
    assert [smallest_sizes([shape]).size(dim) for dim in shape] == [12, 3]


@pytest.mark.parametrize(("chosen", "kernels"), [(LITERT, LITERT_KERNELS), (TFJS, TFJS_KERNELS)])
def test_an_exporter_can_write_every_op_that_its_target_lists(chosen, kernels):
    assert set(chosen.target.kernels) <= {*kernels, *LINEAR, "max_pool", "avg_pool"}
