"""Scatters with repeated indices, in each of their spellings and on several threads."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest

from tests.converters.programs import assert_agrees, floats, loaded, program_of, started


def scatters(x, ids):
    return [
        jax.ops.segment_sum(x, ids, 5),  # By a product.
        jax.ops.segment_sum(x[:, :2], ids, 90),  # By element.
        jax.ops.segment_sum(x, ids, 90),  # By gathering, as are the next three.
        jax.ops.segment_sum(x[1:], ids[1:], x.shape[0]),
        jax.grad(lambda table: (table[ids % 7000] * x).sum())(jnp.ones((7000, 32))),
        jax.ops.segment_min(x, ids, 90),
        jax.ops.segment_max(x[:, 2:4], ids, 90),
    ]


def trials(count):
    rng, x = np.random.default_rng(0), floats(count, 32).round()
    spoiled = x.copy()
    spoiled[0, 0], spoiled[-1, 1] = np.nan, np.inf
    for rows, ids in [
        (x, rng.integers(-3, 95, count)),
        (spoiled, rng.zipf(1.5, count) % 90),
        (x, np.full(count, 89)),
    ]:
        yield [rows, ids.astype(np.int32)]


STATIC = program_of(scatters, next(trials(6000)))


@pytest.mark.parametrize(
    ("column", "shapes", "opset"),
    [
        *itertools.product(["onnx", "onnx@openvino"], [None, ["n, _", "n"]], [20]),
        ("onnx", None, 17),
    ],
)
def test_repeated_indices_add_up_on_several_threads(column, shapes, opset, tmp_path):
    program = program_of(scatters, next(trials(6000)), shapes=shapes)
    with loaded(started(column, threads=4, opset=opset), program, tmp_path) as run:
        for inputs in [*trials(6000), *(trials(2) if shapes else ())]:
            assert_agrees(run, STATIC, inputs)  # JAX compiles that once for all these tests.
    assert "ScatterND" not in {n.op_type for n in onnx.load(tmp_path / "model.onnx").graph.node}
