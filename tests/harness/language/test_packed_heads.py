"""In the clients' folder, one dense layer and one rotation feed GroupQueryAttention."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest

import jaxcross
from jaxcross.converters.exporters.clients import onnx_folder
from jaxcross.converters.passes.rewriting import Pass
from jaxcross.converters.registry import new_converter
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.example import Row
from tests.harness.language import twins
from tests.harness.language.test_clients import write_tokenizer

LAYERS = {"MatMul", "Gemm", "MatMulNBits", "MatMulInteger"}


def rotated(x):
    angle = twins.angles(jnp.arange(x.shape[1]), 8)[:, None]
    (a, b), cos, sin = jnp.split(x, 2, -1), jnp.cos(angle), jnp.sin(angle)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


def three_layers(w, x):
    return [x @ w[name] + w[f"{name}_bias"] for name in "qkv"]


def one_layer(w, x):
    return jnp.split(x @ w["qkv"], [64, 96], -1)


def values_first(w, x):
    v, q, k = jnp.split(x @ w["qkv"], [32, 96], -1)
    return q, k, v


def program(project, rotate, folder):
    rng, widths = np.random.default_rng(0), {"q": 64, "k": 32, "v": 32, "qkv": 128, "out": 64}
    shapes = {name: (64, width) for name, width in widths.items()}
    shapes |= {f"{name}_bias": (widths[name],) for name in "qkv"} | {"words": (29, 64)}

    def apply(w, tokens):
        x = jnp.asarray(w["words"])[tokens]
        q, k, v = (y.reshape(*tokens.shape, -1, 8) for y in project(w, twins.norm(x)))
        y = jax.nn.dot_product_attention(rotate(q), rotate(k), v, is_causal=True)
        return twins.norm(x + 3 * y.reshape(x.shape) @ w["out"]) @ w["words"].T

    weights = {name: rng.normal(size=shape).astype("f") / 6 for name, shape in shapes.items()}
    model = jaxcross.LanguageModel(apply, weights, write_tokenizer(folder), 16)
    return Model.of(model).program(Row("m", "m"))


def written(column, program, folder):
    """The number of each operator, the bytes, and the results for a padded batch."""
    folder.mkdir()
    new_converter(column).convert(program, folder)
    file, past = folder / "onnx/model.onnx", np.zeros((2, 4, 0, 8), "f")
    session, tokens = onnxruntime.InferenceSession(file), np.arange(3, 17).reshape(2, 7)
    inputs = tokens, (tokens != 10).astype(np.int64), past, past
    results = session.run(None, {x.name: y for x, y in zip(session.get_inputs(), inputs)})  # noqa: B905
    kinds = collections.Counter(node.op_type for node in onnx.load(file).graph.node)
    return kinds, file.stat().st_size, results


@pytest.mark.parametrize(
    ("precision", "project", "rotate", "fewer_layers", "rotations"),
    [
        ("", three_layers, rotated, 2, 1),
        ("+int4", three_layers, rotated, 2, 1),
        ("+int8", three_layers, lambda x: x, 4, 0),  # Each has a Gemm for its zero points.
        ("+fp16", three_layers, lambda x: x, 2, 0),
        ("", one_layer, rotated, 0, 1),
        ("", values_first, rotated, 0, 2),
    ],
)
def test_packing_keeps_the_numbers(
    precision, project, rotate, fewer_layers, rotations, tmp_path, monkeypatch
):
    column, model = f"onnx{precision}@genai", program(project, rotate, tmp_path)
    kinds, size, results = written(column, model, tmp_path / "packed")
    monkeypatch.setattr(onnx_folder, "PACKED_HEADS", Pass("nothing", lambda block: block))
    plain_kinds, plain_size, plain_results = written(column, model, tmp_path / "plain")
    assert sum(plain_kinds[kind] - kinds[kind] for kind in LAYERS) == fewer_layers
    assert (kinds["RotaryEmbedding"], kinds["GroupQueryAttention"]) == (rotations, 1)
    assert size < plain_size + 2000
    for found, plain in zip(results, plain_results, strict=True):
        np.testing.assert_allclose(found, plain, atol=1e-4)
