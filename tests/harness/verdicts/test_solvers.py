"""An adaptive solver's first error estimates are pure rounding, and they choose its next steps."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxcross.converters.program import Program
from jaxcross.converters.registry import new_converter
from jaxcross.harness.models.jaxprs.disturbed import disturbed_runs
from jaxcross.harness.verdicts.judge import judge
from jaxcross.harness.verdicts.reference import Reference

pytestmark = [pytest.mark.quick, pytest.mark.optimised]


def solve(y, w, damping=1.0):
    """Bogacki and Shampine's 3(2) pair, to t = 2."""

    def slope(y):
        return jnp.tanh(w @ y) - damping * y

    def step(carry):
        t, h, y = carry
        h = jnp.minimum(h, 2 - t)
        a = slope(y)
        b = slope(y + h / 2 * a)
        c = slope(y + 0.75 * h * b)
        new = y + h * (2 * a + 3 * b + 4 * c) / 9
        lower = y + h * (7 * a / 24 + b / 4 + c / 3 + slope(new) / 8)
        error = jnp.linalg.norm((new - lower) / (1e-4 + 3e-3 * abs(y)))
        keep = error < 1
        return t + keep * h, h * jnp.clip(0.9 * error ** (-1 / 3), 0.2, 60), jnp.where(keep, new, y)

    return [lax.while_loop(lambda carry: carry[0] < 2, step, (0.0, 0.007, y))[2]]


def test_a_faithful_file_passes_and_another_equation_does_not(tmp_path):
    rng, column = np.random.default_rng(0), new_converter("onnx")
    problems = [[rng.normal(size=s).astype(np.float32) for s in (4, (4, 4))] for _ in range(30)]
    specs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in problems[0]]
    column.convert(Program("solver", lambda _, *inputs: solve(*inputs), [], specs), tmp_path)
    file, in_jax, disturbed = column.load(tmp_path), jax.jit(solve), disturbed_runs(solve)
    cleared = 0
    for inputs in problems:
        expected = jax.device_get(in_jax(*inputs, 1.0))
        reference, runs = Reference.of(["y"], [("trial 1", inputs, expected)]), disturbed(inputs)
        faithful, faulty = (
            judge(reference, [outputs], disturbed=lambda _, runs=runs: runs)
            for outputs in (file(inputs), jax.device_get(in_jax(*inputs, 1.01)))
        )
        assert faithful.fault is None
        assert faulty.fault
        cleared += bool(faithful.notes)
    assert cleared
