from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcross.harness.models.jaxprs import compiling


def heads(x, count=40):
    return [jnp.tanh(x * (n + 1)) for n in range(count)]


def looped(x):
    return heads(jax.lax.fori_loop(0, 10**6, lambda _, y: jnp.sin(y), x))


@pytest.mark.parametrize(
    ("function", "size", "is_optimised"),
    [(heads, 8, False), (heads, 10**4, True), (looped, 8, True), (lambda x: heads(x, 3), 8, True)],
)
def test_only_many_small_outputs_go_unoptimised(function, size, is_optimised):
    traced = jax.make_jaxpr(function)(np.zeros(size, np.float32))
    compiling._known_options()
    with mock.patch.object(jax, "jit") as jit:
        compiling.jit_for(traced, function)
    assert (not jit.call_args.kwargs["compiler_options"]) == is_optimised


def test_an_option_that_xla_lacks_is_left_out_and_the_values_stay(monkeypatch):
    monkeypatch.setitem(compiling._UNOPTIMISED, "xla_no_such_option", True)
    monkeypatch.setattr(compiling, "_known_options", compiling._known_options.__wrapped__)
    assert "xla_backend_optimization_level" in compiling._known_options()
    x = np.linspace(-1, 1, 8, dtype=np.float32)
    found = compiling.jit_for(jax.make_jaxpr(heads)(x), heads)(x)
    np.testing.assert_allclose(found, np.tanh(np.outer(np.arange(1, 41), x)), rtol=1e-5)
