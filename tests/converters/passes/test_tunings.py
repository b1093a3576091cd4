"""Each faster spelling is found, keeps JAX's numbers in the runtimes, and spares a near miss."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from jax import lax

from jaxcross.converters.passes import (
    experts,
    framing,
    parallel_scans,
    phases,
    rectifiers,
    resizing,
    views,
)
from jaxcross.converters.registry import new_converter
from tests.converters.lowering import support
from tests.converters.lowering.support import case, floats
from tests.converters.passes.support import after, ops_after
from tests.converters.programs import assert_agrees, loaded, program_of, started

pytestmark = pytest.mark.quick
EDGES = np.float32([[np.nan, np.inf, -np.inf, 0, -1e-8, -1e-4], [-0.01, -0.7, -5, -200, 1e-7, 90]])
SLOPES = floats(6)
WAVE, IMAGE = floats(2, 200), floats(2, 8, 6, 3)
HOLED = np.where(np.arange(IMAGE.size).reshape(IMAGE.shape) == 50, np.nan, IMAGE)
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 100, 110, 3), np.uint8)
MATRICES, TOKENS = floats(8, 3, 5), np.where(np.arange(40)[:, None] == 20, np.nan, floats(40, 3))
UNEVEN, CHOSEN = np.int32([0, 3, 25, 0, 1, 7, 0, 0]), np.arange(40, dtype=np.int32) % 11 - 2

RECTIFIERS = {
    "elu": (jax.nn.elu, "elu"),
    "selu": (jax.nn.selu, "elu"),
    "flipped elu": (lambda x: jnp.where(x <= 0, jnp.expm1(jnp.minimum(x, 0)) / 2, x), "elu"),
    "celu": (lambda x: jax.nn.celu(x, 0.7), "elu"),
    "leaky": (jax.nn.leaky_relu, "leaky_relu"),
    "flipped leaky": (lambda x: jnp.where(jnp.less(0, x), x, -x * 3), "leaky_relu"),
    "prelu": (lambda x: jnp.where(x < 0, SLOPES * x, x), "min"),
    "another threshold": (lambda x: jnp.where(x > 1, x, x / 4), "choose"),
    "the other side": (lambda x: jnp.where(x < 0, x, x / 4), "choose"),
    "another exponent": (lambda x: jnp.where(x > 0, x, jnp.expm1(2 * x)), "choose"),
    "an expm1 of either sign": (lambda x: jnp.expm1(-jnp.minimum(x, 0) / 99), "expm1"),
    "a square": (lambda x: jnp.where(x > 0, x, x * x), "choose"),
}


@pytest.mark.parametrize(("fn", "op"), RECTIFIERS.values(), ids=RECTIFIERS)
def test_rectifiers(fn, op):
    ops = ops_after([rectifiers.RECTIFIERS, rectifiers.PRELU], fn, EDGES, shapes="b, _")
    assert ops[op] == 1
    assert op == "choose" or "choose" not in ops


def test_prelu_keeps_an_unexpected_nan_in_openvino(tmp_path):
    program = program_of(lambda x: [RECTIFIERS["prelu"][0](x)], [EDGES])
    with loaded(started("onnx@openvino"), program, tmp_path) as run:
        assert_agrees(run, program, [EDGES])


@pytest.mark.parametrize("column", ["onnx", "onnx@openvino"])
def test_onnx_has_its_own_elu_only_where_that_keeps_enough_digits(column, tmp_path):
    def fn(x):
        def hidden(seed, bias):
            return jax.nn.selu(x @ floats(6, 6, seed=seed) + bias)

        return [hidden(1, SLOPES) @ EDGES[1], hidden(2, SLOPES), hidden(3, SLOPES / 99) @ SLOPES]

    program = program_of(fn, [EDGES])
    with loaded(started(column), program, tmp_path) as run:
        for x in (floats(2, 6), EDGES[::-1] / 99):
            assert_agrees(run, program, [x])
    ops = [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node]
    assert (ops.count("Elu"), ops.count("Softsign")) == (1, 2)


def places(hop, width, start=0):
    return jnp.arange(start, 201 - width, hop)[:, None] + jnp.arange(width)


def sliced(x):
    return jax.vmap(lambda at: lax.dynamic_slice_in_dim(x, at, 32, 1))(16 * jnp.arange(11))


FRAMINGS = {
    "shared runs": lambda x: x[:, places(16, 40)],
    "no shared run": lambda x: x[:, places(11, 30, 3)],
    "gaps": lambda x: x.T[places(30, 9)],
    "columns": lambda x: x[:, places(16, 40).T],
    "with a fill": lambda x: jnp.take(x, places(8, 128), 1),
    "slices": sliced,
}


def takes_runs(fn):
    block = after([framing.FRAMES], fn, WAVE, shapes="b, _" if fn is sliced else None)
    (take,) = (node for node in block.walk() if node.op.name == "take")
    return take.args[0].shape[take.op["axis"]] < 200


@pytest.mark.parametrize("fn", FRAMINGS.values(), ids=FRAMINGS)
def test_frames_are_copied_in_runs(fn):
    assert takes_runs(fn)


def test_other_gathers_are_no_frames():
    assert not takes_runs(lambda x: x[:, places(16, 40) + 9])  # The last sample is repeated.
    assert not takes_runs(lambda x: x[:, places(16, 40)[::-1]])
    assert not takes_runs(lambda x: jnp.take(x, places(8, 128) + 9, 1))


def shrunk(x):
    return jax.image.resize(x / 255, (x.shape[0], 50, 47, 3), "bilinear")


def summed_lengths(fn, x, shapes=None):
    block = after([resizing.RESIZES], fn, x, shapes=shapes)
    return [n.args[1].shape[-2] for n in block.walk() if n.op.name == "matmul"]


def test_only_a_finite_image_is_resized_by_bands():
    assert max(summed_lengths(shrunk, PIXELS, "b, ...")) < 55
    assert sorted(summed_lengths(lambda x: shrunk(1 / (x + 0.0)), PIXELS)) == [100, 110]


def transposed(size, strides, padding="SAME"):
    return lambda x: lax.conv_transpose(x, floats(*size, 3, 8), strides, padding)


TRANSPOSED = {
    "even": (transposed((4, 4), (2, 2)), 4),
    "uneven": (transposed((3, 5), (2, 3), "VALID"), 6),
    "gaps": (transposed((1, 2), (2, 2)), 0),
}


@pytest.mark.parametrize(("fn", "count"), TRANSPOSED.values(), ids=TRANSPOSED)
def test_a_transposed_convolution_has_one_plain_one_for_each_phase(fn, count):
    assert ops_after([phases.PHASES], fn, HOLED, shapes="b, h, w, _")["conv2d"] == count


def scanned(x):
    return lax.associative_scan(jnp.add, x, axis=1)


def test_idioms():
    assert "pad_edges" not in ops_after([], scanned, WAVE[:, :7], shapes="b, _")
    assert "sqrt" not in ops_after([], lambda x: abs(lax.complex(x, x + 1)) ** 2, WAVE)
    assert "sqrt" in ops_after([], lambda x: abs(lax.complex(x, x + 1)) ** 3, WAVE)

    def merged(fill, low, x):
        return lax.pad(x, 0.0, [(0, 1, 1)]) + lax.pad(x * 2, fill, [(low, 1 - low, 1)])

    assert "pad_edges" not in ops_after([], functools.partial(merged, 0.0, 1), SLOPES)
    assert "pad_edges" in ops_after([], functools.partial(merged, 1.0, 1), SLOPES)
    assert "pad_edges" in ops_after([], functools.partial(merged, 0.0, 0), SLOPES)


def recurrence(x, reverse=False):
    def combine(a, b):
        return a[0] * b[0], b[0] * a[1] + b[1]

    return lax.associative_scan(combine, (jnp.tanh(x[:1]), x), reverse, axis=1)


@pytest.mark.parametrize(("length", "lanes"), [(64, 8), (68, 4)])
def test_a_scan_is_joined_once_from_its_lanes(length, lanes):
    fn = functools.partial(recurrence, reverse=lanes == 4)
    block = after([parallel_scans.LANES], fn, WAVE[:, :length], shapes="b, _")
    assert max(len(n.args) for n in block.walk() if n.op.name == "concatenate") == lanes
    assert all(n.args[0].shape[1] != length // 2 for n in block.walk() if n.op.name == "slice")


def test_one_interleaving_is_no_scan():
    def merged(x):
        return jnp.concatenate([x[:, None], -x[:, None]], 1).reshape(-1)

    assert "slice" not in ops_after([parallel_scans.LANES], merged, WAVE[0])


def test_a_slice_of_a_broadcast_is_a_broadcast():
    assert "slice" not in ops_after([], lambda x: jnp.broadcast_to(x, (9, 6))[1::2], SLOPES)
    assert "slice" in ops_after([], lambda x: jnp.broadcast_to(x, (9, 6))[1::2, 1:], SLOPES)


def test_a_groups_mean_reads_the_channels_where_they_are():
    def group_means(x):
        return x.transpose(0, 2, 3, 1).reshape(-1, 6, 3, 2, 4).sum((1, 2, 4))

    block = after([views.SINK], group_means, IMAGE, shapes="b, ...")
    assert not any(node.op.name == "transpose" for node in block.walk())


def ragged(x, sizes, weights=MATRICES):
    return lax.ragged_dot(x, weights, sizes)


def looked_up(x, chosen):
    return jnp.einsum("ti,tio->to", x, jnp.asarray(MATRICES)[chosen])


def test_experts():
    def capacity(weights):
        block = after([experts.EXPERTS], lambda *xs: ragged(*xs, weights), TOKENS, UNEVEN)
        return block.results[0].node.op.params.get("capacity")

    def product_ranks(rows):
        block = after([experts.EXPERTS], looked_up, TOKENS[:rows], CHOSEN[:rows])
        return [len(node.op.shape) for node in block.walk() if node.op.name == "matmul"]

    assert capacity(MATRICES) == 10
    assert capacity(np.where(MATRICES > 2, np.nan, MATRICES)) is None
    assert (product_ranks(40), product_ranks(3)) == ([2], [3])


def spectra(length, x):
    half = jnp.fft.rfft(x, length)
    whole = jnp.fft.ifft(jnp.fft.fft(x * (1 + 2j), length) * np.arange(length) / length)
    return half.real, half.imag, jnp.fft.irfft(half * (1 + 1j), length), whole.real, whole.imag


@pytest.mark.parametrize("length", [66, 75])
def test_a_transform_in_two_stages(length):
    assert ops_after([], functools.partial(spectra, length), WAVE, shapes="b, _")["matmul"]


CASES = (
    *(case(name, fn, EDGES, rtol=2e-6, atol=0) for name, (fn, _) in RECTIFIERS.items()),
    case("frames", FRAMINGS["no shared run"], WAVE),
    case("bands", shrunk, PIXELS),
    case("dense", lambda x: jax.image.resize(x, (2, 16, 12, 3), "bilinear"), HOLED),
    case("phases", TRANSPOSED["uneven"][0], HOLED),
    case("scans", lambda x: [scanned(x), scanned(x > 0), scanned(x * 1j).imag], WAVE[:, :5]),
    *(case("ragged", ragged, TOKENS, sizes) for sizes in (UNEVEN, UNEVEN[::-1] + 2, UNEVEN * 0)),
    case("looked up", looked_up, TOKENS, CHOSEN),
    case("repeats", lambda x: [x.repeat(9, 0).repeat(11, 1), jnp.full((40, 30), x[0, 2])], EDGES),
    case("lanes", scanned, WAVE[:, :64]),
    case("spectra", functools.partial(spectra, 100), WAVE, atol=3e-5),
    case("real ends", lambda x: jnp.fft.rfft(x).imag[:, ::100], WAVE, atol=0),
)


@pytest.mark.parametrize("column", ["onnx", "litert"])
def test_the_runtimes_agree(column):
    support.assert_agree(column, CASES)


@pytest.mark.parametrize("column", ["litert", "litert+fp16", "litert@gpu"])
def test_only_a_float_file_for_the_cpu_is_tuned(column):
    (model,) = new_converter(column).lower(program_of(jax.nn.elu, [WAVE])).joined.models.values()
    assert any(node.op.name == "elu" for node in model.block.walk()) == (column == "litert")
