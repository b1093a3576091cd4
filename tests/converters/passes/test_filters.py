"""A long linear filter needs no loop, unless its file finds that only the scan would be right."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxcross.converters.passes.filters import FILTERS
from jaxcross.converters.passes.hoisting import HOIST
from tests.converters.lowering.support import difference, floats, run_converted
from tests.converters.passes.support import after

XS, GATES = floats(261, 3), np.linspace(0, 0.95, 261, dtype=np.float32)
STEPS = {
    "moving average": (lambda h, x, gate: 0.9 * h + 0.1 * x, True),
    "a rate for each unit": (lambda h, x, gate: (x - h) / np.float32([2, 5, 50]), True),
    "gated": (lambda h, x, gate: x - gate * h, True),
    "constant input": (lambda h, x, gate: (h + 1) * gate, True),
    "towards the input": (lambda h, x, gate: h + 0.5 * (x - h), False),
    "forgets slowly": (lambda h, x, gate: 0.99 * h + 0.01 * x, False),
    "never forgets": (lambda h, x, gate: h + x, False),
    "squared": (lambda h, x, gate: jnp.tanh(x) * h * h / 9 + gate, False),
    "divided by the state": (lambda h, x, gate: gate / h + 2, False),
    "mixes the units": (lambda h, x, gate: h[::-1] / 2 + x, False),
}


def scanned(step, xs, gates):
    def body(h, row):
        new = step(h, *row)
        return new, (new, jnp.abs(h).sum())

    return lax.scan(body, xs[0], (xs, gates), reverse=True)


@pytest.mark.parametrize(("step", "is_filter"), STEPS.values(), ids=STEPS)
def test_only_a_filter_leaves_its_loop(step, is_filter):
    block = after([FILTERS, HOIST], lambda *xs: scanned(step, *xs), XS, GATES)
    assert [node.op.name for node in block.nodes if node.blocks] == ["if" if is_filter else "scan"]


@pytest.mark.parametrize("column", ["onnx", "onnx@openvino", "litert"])
def test_the_runtimes_agree_on_either_path(column):
    def fn(xs, gates):
        return jax.tree.leaves(scanned(STEPS["gated"][0], xs, gates))

    infinite, large, holed = XS.copy(), np.ones_like(XS), GATES.copy()
    infinite[250, 0], infinite[100, 1], large[0], holed[77] = np.inf, np.nan, 2**24, np.nan
    trials = [
        [XS, GATES],
        [XS, holed],
        [infinite, GATES / 9 + 0.01],  # Merged steps would multiply infinity by zero.
        [large, -np.ones_like(GATES)],  # They would keep the ones that each step rounds away.
    ]
    specs = jax.export.symbolic_args_specs(trials[0], None)
    ((_, results),) = run_converted(column, fn, specs, trials)
    for inputs, found in zip(trials, results, strict=True):
        for y, expected in zip(found, jax.jit(fn)(*inputs), strict=True):
            assert not difference(y, np.asarray(expected), 5e-6, 1e-5)
