import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcross.harness.models import store
from jaxcross.harness.models.fingerprint import fingerprint

pytestmark = pytest.mark.quick


def digest(fn):
    return fingerprint(jax.make_jaxpr(fn)(np.zeros(2000, np.float32))).digest


def table(last):
    return np.append(np.ones(1999), last).astype(np.float32)


@pytest.mark.parametrize(
    "make",
    [
        lambda v: lambda x: x * v,
        lambda v: lambda x: x + table(v),
        lambda v: lambda x: jax.jit(lambda y: y + table(v))(x),
        lambda v: lambda x: jax.lax.cond(x[0] > 0, lambda: x, lambda: x * jnp.asarray(table(v))),
        lambda v: lambda x: jax.lax.scan(lambda c, y: (c + table(v), y), x, x)[0],
        lambda v: lambda x: (x, jnp.float32(v)),
    ],
)
def test_the_smallest_change_of_any_constant_changes_the_digest(make):
    assert digest(make(1.0)) == digest(make(1.0))
    assert digest(make(1.0)) != digest(make(1.0 + 2**-23))


def test_a_program_that_calls_python_has_no_digest():
    assert digest(lambda x: jax.pure_callback(np.sin, x, x)) is None
    custom = jax.extend.core.Primitive("custom")
    custom.def_abstract_eval(lambda x: x)
    assert digest(custom.bind) is None
    assert digest(jax.checkpoint(jax.nn.relu))


def test_a_stored_model_keeps_its_kinds_of_array(tmp_path):
    shared, key = jnp.arange(3000, dtype=jnp.bfloat16), jax.random.key(3)
    value = {"a": shared, "b": shared, "c": table(5).reshape(40, 50).T, "key": key}
    store.save(value, tmp_path / "model.pickle")
    loaded = store.load(tmp_path / "model.pickle")
    assert loaded["a"] is loaded["b"]
    assert isinstance(loaded["a"], jax.Array)
    assert type(loaded["c"]) is np.ndarray
    assert all(bool((loaded[name] == value[name]).all()) for name in value)
    assert (tmp_path / "model.pickle").stat().st_size < 2000
