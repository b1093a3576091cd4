"""What the exporters write for GPUs and old releases, checked with no such runtime."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxcross.converters.ir.interpreter import interpret
from jaxcross.converters.registry import is_built_in, new_converter
from jaxcross.converters.runtimes import litert_files, onnx_files
from jaxcross.converters.stateful import StatefulProgram
from tests.converters.programs import floats, loaded, program_of, started

RNG = np.random.default_rng(0)
X, Y = RNG.integers(0, 2**32, (2, 40), dtype=np.uint32)
Y[:10] >>= 20
Y[0], Y[11] = 0, X[11]
N = np.arange(40, dtype=np.uint32)


def interpreted(column, fn, inputs, watch=None, **settings):
    converter = new_converter(column, settings)
    (model,) = converter.lower(program_of(fn, inputs)).joined.models.values()
    return model.dtypes.restore(interpret(model.block, model.dtypes.carry(inputs), watch))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, y, n: [x + y, x - y, x * y, -x, ~x, x & y, x | y, x ^ y, x < y, lax.max(x, y)],
        lambda x, y, n: [x << n, x >> n, x << 7, x >> 19, x >> 16, x << 32],
        lambda x, y, n: [lax.div(x, y), lax.rem(x, y), x % 1000, x // 77],
        lambda x, y, n: [x.astype("uint8"), x.astype(bool), x.astype("float32"), n.sum()],
        lambda x, y, n: [(n.astype("int32") - 9).astype("uint32"), (n * 1e8).astype("uint32")],
        lambda x, y, n: [jax.random.uniform(x[:2], (5,))],
    ],
)
def test_uint32_in_halves_is_exact_where_integers_are_floats(fn):
    def round_as_webgl(value, array):
        if array.dtype == np.int32 and array.size and abs(array.astype(float)).max() > 2**24:
            large.add(value.node.op.name)

    large = set()
    found = interpreted("tfjs@webgl", fn, [X, Y, N], round_as_webgl)
    for ours, theirs in zip(found, jax.jit(fn)(X, Y, N), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    assert large <= {"add", "sub"}  # Of what a negative number would give, which is not chosen.


def signed_bits(x, y):
    narrow = x.astype("int8"), y.astype("int16")
    return [x ^ y, x & y, x | y, x & -4, narrow[0] * narrow[0] + 100, narrow[1] ^ 9, narrow[1] - 7]


SIGNED = list(RNG.integers(-(2**22), 2**22, (2, 40), dtype=np.int32))


def test_negative_and_narrow_integers_are_exact_where_integers_are_floats():
    def round_as_webgl(value, array):
        if array.dtype == np.int32 and value.node and abs(array.astype(float)).max() > 2**24:
            large.add(value.node.op.name)

    large = set()
    found = interpreted("tfjs@webgl", signed_bits, SIGNED, round_as_webgl)
    for ours, theirs in zip(found, jax.jit(signed_bits)(*SIGNED), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    assert large <= {"add"}  # Of what an overflow would give, which is not chosen.


def awkward(x, ids):
    """One of each thing that some GPU gets wrong, or leaves to the CPU."""
    return [
        jnp.sin(40 * x) + jnp.cos(x / 100),
        x[::-1, ::-1] * floats(4, 6),
        lax.cumsum(x, 0, reverse=True),
        jnp.pad(ids, 2, constant_values=-1)[1:-1],
        jnp.where(jnp.isnan(x) | (ids[:4, None] > ids[None]), -jnp.inf, x),
        lax.dynamic_slice(x, (ids[0], ids[1]), (2, 3)),
        (ids[:, None] > ids).sum(0),
        (ids - 3) // 2 + (ids - 3) % 4,
        twice := x + x[::-1],
        twice.sum(1),
        x[0] + floats(6),
        x * floats(2, 3, 1, 6),
        jax.nn.relu(x @ floats(6, 6) + x[1]),
        (x > 0) & (x[:, :1] > 0) | (x[:, 1:2] > 1),
        (x[:, :3] + 1) @ (x[:, :3] + 1).T,
        jax.nn.softmax(x @ x.T) @ x,
        jax.grad(lambda x: (x[ids[:3] % 2] ** 2).sum())(x),
        (x * 2).round().argmax(1),
        *tied(x, jnp.asarray(floats(2, 6, 8))),
        *windowed(x),
        *masked(x, jnp.arange(6) < ids[:4, None]),
    ]


def tied(x, w):
    """One weight in several shapes, as in the gradient of attention."""
    return [x @ w.reshape(6, 16), x @ w.reshape(16, 6).T, jnp.tanh(x).T @ w.reshape(4, 24)]


def pooled(x):
    return lax.reduce_window(x[None, :, :, None], -jnp.inf, lax.max, *[(1, 1, 2, 1)] * 2, "VALID")


def windowed(x):
    video, kernel = x.reshape(1, 2, 3, 4, 1), floats(2, 3, 1, 1, 2)
    axes, window = ("NDHWC", "DHWIO", "NDHWC"), (1, 3, 3, 1)
    return [
        lax.reduce_window(x[None, ..., None], 0.0, lax.add, window, (1,) * 4, "SAME") / 9,
        pooled(jnp.pad(-abs(x), 1)),
        jnp.pad(x[None, None], 1),
        jnp.tanh(jax.nn.relu(lax.conv(x[None, None], floats(4, 1, 3, 3), (1, 1), "SAME"))),
        jax.nn.elu(lax.conv_general_dilated(video, kernel, (1, 1, 2), "SAME", None, None, axes)),
    ]


def masked(x, keep):
    """With a row of which nothing is kept, which is past what some kernels start from."""
    lowest, none = (jnp.where(keep, x, fill) for fill in (np.finfo(np.float32).min, -jnp.inf))
    return [
        jax.nn.softmax(lowest),
        jax.nn.log_softmax(lowest),
        none.max(1),
        jnp.where(keep, x, 1e30).min(1),
        pooled(none),
        pooled(jnp.where(keep, x, -1e9)),
    ]


@pytest.mark.parametrize("column", ["litert@gpu", "onnx@webgpu", "tfjs@webgl", "tfjs@webgpu"])
def test_a_gpus_spelling_computes_the_same(column):
    inputs = [floats(4, 6), np.array([1, 2, 0, 5, 4, 3], np.int32)]
    found = interpreted(column, awkward, inputs)
    for ours, theirs in zip(found, jax.jit(awkward)(*inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=2e-5, strict=True)


@pytest.mark.parametrize("column", ["litert@gpu", "tfjs@webgl"])
@pytest.mark.parametrize(("fill", "pools"), [(0.0, 1), (-np.inf, 2)])
def test_only_what_may_be_masked_is_pooled_twice(column, fill, pools):
    def fn(x):
        return [pooled(jnp.where(x > 0, jax.nn.silu(x @ floats(6, 6)), fill))]

    seen = []
    interpreted(column, fn, [floats(4, 6)], lambda value, _: seen.append(value.made_by("max_pool")))
    assert sum(map(bool, seen)) == pools


def awkward_convolutions(x, grouped, depthwise):
    """One of each kind that some GPU or old release gets wrong. x is [2, 4, 6, 4]."""

    def conv(kernel, padding="SAME", strides=(1, 1), groups=1):
        numbers = ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(x, kernel, strides, padding, None, None, numbers, groups)
        return jax.nn.relu(y + floats(y.shape[-1]))

    return [
        conv(floats(1, 1, 4, 4), ((0, 1), (0, 2))),
        conv(floats(4, 6, 4, 4), ((0, 0), (0, 1))),
        conv(grouped, groups=2),
        conv(depthwise, groups=4),
        conv(floats(3, 3, 2, 6), groups=2),
        conv(floats(1, 3, 4, 4), strides=(2, 1)),
        conv(floats(3, 1, 1, 4), strides=(2, 2), groups=4),
    ]


CONVOLVED = [floats(2, 4, 6, 4), floats(3, 3, 2, 8, seed=1), floats(3, 3, 1, 8, seed=2)]


@pytest.mark.parametrize("column", ["onnx@webgpu", "litert@webgpu", "litert@2.14.0"])
def test_convolutions_that_are_spelled_another_way_stay_the_same(column):
    found = interpreted(column, awkward_convolutions, CONVOLVED)
    for ours, theirs in zip(found, jax.jit(awkward_convolutions)(*CONVOLVED), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


def test_litert_js_gets_only_groups_whose_channels_come_in_fours(tmp_path):
    def fn(x):
        def conv(inputs, outputs):
            kernel, numbers = floats(3, 3, inputs, outputs), ("NHWC", "HWIO", "NHWC")
            return lax.conv_general_dilated(
                x, kernel, (1, 1), "SAME", None, None, numbers, 8 // inputs
            )

        return [conv(2, 16), conv(4, 6), conv(4, 8)]

    new_converter("litert@webgpu").convert(program_of(fn, [floats(1, 4, 4, 8)]), tmp_path)
    kinds = [
        op.kind for op in litert_files.operators(litert_files.opened(tmp_path / "model.tflite"))
    ]
    assert kinds.count("CONV_2D") == 4 + 2 + 1


def sized(x, at):
    """Uses each symbolic size both as a size and as a number, and slices at a computed place."""
    return [
        jnp.diff(x * x.shape[1] + (at - 1), axis=1),
        (x / x.shape[0]).reshape(-1)[1:],
        x.at[at].add(x[0]),
        x[:, 1:] @ x[:, :-1].T,  # Its operands are empty if there is one column.
        lax.dynamic_slice_in_dim(x, at[0], x.shape[0] - 1),
    ]


def sized_inputs(rows, columns):
    return [floats(rows, columns), np.array([1], np.int32)]


SIZED = program_of(sized, sized_inputs(3, 4), shapes=["(b, t)", None])


def test_tfjs_computes_sizes_from_nothing_that_is_on_the_gpu(tmp_path):
    new_converter("tfjs@webgpu").convert(SIZED, tmp_path)
    nodes = json.loads((tmp_path / "model.json").read_text())["modelTopology"]["node"]
    # How many operands of an op are data. The others are sizes, which it reads on the CPU.
    counts = dict.fromkeys(("Reshape", "Slice", "StridedSlice", "BroadcastTo", "PadV2"), 1)
    counts |= {"Identity": 1, "GatherV2": 2, "ScatterNd": 2, "ConcatV2": -1, "Range": 0}
    views = {node["name"]: node["input"][0] for node in nodes if node["op"] == "Reshape"}
    on_gpu = set()
    for node in 2 * nodes:  # An operand that one op has uploaded is there for all its readers.
        op, data = node["op"], node["input"][: counts.get(node["op"])]
        assert on_gpu.isdisjoint(node["input"][len(data) :]), node["name"]
        if op in ("Placeholder", "LogicalAnd") or (op != "Shape" and on_gpu.intersection(data)):
            on_gpu.update([node["name"], *data, *(views.get(x, x) for x in data)])
    assert "output_0" in on_gpu


def attending(x, keep):
    """The usual ways to mask scores."""
    q, lowest = x.reshape(1, 4, 2, 3), np.finfo(np.float32).min
    return [
        jax.nn.softmax(jnp.where(keep, x, lowest)),
        jax.nn.softmax(jnp.where(keep, x, -jnp.inf)),
        jax.nn.softmax(x + (1 - keep) * -1e9),
        jax.nn.softmax(x + np.triu(np.full((4, 6), lowest), 1) + jnp.where(keep, 0, -1e9)),
        jax.nn.dot_product_attention(q, q, q, mask=keep[None, None, :, :4]),
    ]


ATTENDED = [floats(4, 6), np.arange(6) < np.array([[1], [3], [6], [4]])]


def assert_fits_float16(value, array):
    assert array.dtype != np.float32 or abs(array).max() < np.finfo(np.float16).max


@pytest.mark.parametrize("column", ["litert@gpu", "tfjs@webgl"])
def test_masks_stay_within_float16(column):
    found = interpreted(column, attending, ATTENDED, assert_fits_float16, float16=True)
    for ours, theirs in zip(found, jax.jit(attending)(*ATTENDED), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("column", ["litert@gpu", "tfjs@webgl", "litert+int8@webgpu"])
def test_masks_stay_within_float16_in_a_model_with_state(column):
    entry = program_of(lambda keep, x: [*attending(x, keep), x + 1], ATTENDED[::-1])
    program = StatefulProgram("test", {"step": entry}, ATTENDED[:1], ["x"])
    model = new_converter(column, {"float16": True}).lower(program).joined.models["step"]
    found = interpret(model.block, model.dtypes.carry(ATTENDED[::-1]), assert_fits_float16)
    for ours, theirs in zip(found, entry.fn(*ATTENDED[::-1]), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("column", ["litert@wasm", "litert@gpu"])
def test_an_empty_output_is_refused_where_it_would_crash(column, tmp_path):
    program = program_of(lambda x: [x + 1, x[:0]], [floats(2, 3)])
    with pytest.raises(ValueError, match=r"has output 1 \(float32\[0, 3\]\)"):
        new_converter(column).convert(program, tmp_path)


@pytest.mark.parametrize("column", ["onnx@webgpu", "litert@gpu"])
def test_int16_is_carried_where_a_gpu_cannot_take_it(column):
    program = program_of(lambda x: [x + 1], [np.arange(3, dtype=np.int16)])
    (model,) = new_converter(column).lower(program).joined.models.values()
    assert model.dtypes.carriers == {"int16": "int32"}


def test_a_runtime_with_no_dynamic_sizes_says_so(tmp_path):
    program = program_of(lambda x: [x + 1], [floats(2, 3)], shapes=["(b, _)"])
    with pytest.raises(ValueError, match=r"LiteRT\.js has no dynamic sizes\. Leave out `poly"):
        new_converter("litert+fp16@wasm").convert(program, tmp_path)


@pytest.mark.parametrize(
    ("column", "oldest"),
    [
        ("onnx", "onnxruntime 1.17"),
        ("onnx@1.15.1", "onnxruntime 1.14"),
        ("onnx+int4@1.16.3", "onnxruntime 1.16"),
        ("litert", "TensorFlow Lite 2.8"),
        ("litert@2.7.0", "TensorFlow Lite 2.7"),
        ("litert+int8", "ai-edge-litert 1.0"),
        ("litert+int8@2.14.0", "TensorFlow Lite 2.8"),
        ("litert+int4", "ai-edge-litert 2.1"),
        ("litert+int4@2.0.3", "ai-edge-litert 1.0"),
    ],
)
def test_a_file_is_written_for_its_release_and_declares_it(column, oldest, tmp_path):
    program = program_of(lambda w, x: [jax.nn.gelu(x @ w)], [floats(2, 64)], [floats(64, 32)])
    converter = new_converter(column)
    converter.convert(program, tmp_path)
    assert converter.where(tmp_path).oldest_runtime == oldest


def test_xnnpacks_share_leaves_out_what_it_lacks(tmp_path):
    program = program_of(lambda w, x: [jnp.cumsum(x @ w, 1) + x], [floats(2, 8)], [floats(8, 8)])
    with loaded(converter := started("litert"), program, tmp_path) as run:
        run([floats(2, 8)])
        where = converter.where(tmp_path)
    assert (where.adapter, where.gpu, where.delegated) == ("XNNPACK", False, 2 / 3)
    ops = list(litert_files.operators(litert_files.opened(tmp_path / "model.tflite")))
    assert [op.kind for op in ops] == ["FULLY_CONNECTED", "CUMSUM", "ADD"]
    assert ops[1].source.startswith("test_spellings.py:")


def test_nodes_that_only_compute_sizes_are_no_fallback(tmp_path):
    program = program_of(lambda x: [jnp.tile(x, (2, 1))], [floats(2, 8)], shapes=["(b, _)"])
    new_converter("onnx").convert(program, tmp_path)
    log = ["] All nodes placed on [CPUExecutionProvider]. Number of nodes: 9"]
    share, on_cpu = onnx_files.left_to_cpu(graphs := onnx_files.graphs_in(tmp_path), log)
    assert "Shape" in {node.op_type for node in graphs[0].graph.node}
    assert share == 0
    # The one Mul makes the input depend on the check of its sizes.
    assert sorted(op.kind for op in on_cpu) == ["Expand", "Mul", "Reshape", "Reshape"]


@pytest.mark.parametrize("name", ["tfjs@1.2.3", "onnx@gpu", "tfjs+int4@webgl", "onnx@1", "onnx@"])
def test_other_combinations_are_no_columns(name):
    assert not is_built_in(name)
