import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl

from jaxcross.harness.models import settings, store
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


def draw(partitionable):
    def fn(x):
        with jax.threefry_partitionable(partitionable):
            return x + jax.random.normal(jax.random.key(0), x.shape)

    return fn


def blocks(index_map):
    def copy(source, target):
        target[...] = source[...]

    specs = {"in_specs": [pl.BlockSpec((1000,), index_map)], "grid": (2,), "interpret": True}
    out = pl.BlockSpec((1000,), lambda i: (i,))
    return lambda x: pl.pallas_call(
        copy, jax.ShapeDtypeStruct(x.shape, x.dtype), out_specs=out, **specs
    )(x)


def reads(value, index=...):
    reference = jax.new_ref(jnp.asarray(table(value)))
    return lambda x: x + reference[index].sum()


def pooled(how):
    return jax.grad(lambda x: jax.lax.reduce_window(x, *how, (2,), (2,), "VALID").sum())


def scoped(name):
    return jax.named_scope(name)(jnp.sin)


@pytest.mark.parametrize(
    ("make", "one", "other"),
    [
        (draw, True, False),
        (lambda flag: jax.jit(draw(flag)), True, False),
        (lambda flag: lambda x: jnp.searchsorted(x, draw(flag)(x)), True, False),
        (blocks, lambda i: (i,), lambda i: (1 - i,)),
        (reads, 1.0, 1.0 + 2**-23),
        (lambda start: reads(1.0, slice(start, start + 5)), 0, 1),
        (lambda side: lambda x: jnp.searchsorted(x, x, side), "left", "right"),
        (
            lambda impl: lambda x: jax.random.key_data(jax.random.key(0, impl=impl)),
            "rbg",
            "unsafe_rbg",
        ),
        (lambda atol: lambda x: jax.lax.exp(x, accuracy=jax.lax.Tolerance(atol)), 1e-3, 1e-4),
        (lambda order: lambda x: jax.lax.sub(*(x, -x)[::order]), 1, -1),
        (lambda zero: lambda x: x * zero, 0.0, -0.0),
        (pooled, (-np.inf, jax.lax.max), (np.inf, jax.lax.min)),
        (scoped, "encoder", "decoder"),
    ],
)
def test_what_the_printed_program_may_leave_out_changes_the_digest(make, one, other):
    first, second = digest(make(one)), digest(make(other))
    jax.clear_caches()
    assert first == digest(make(one))
    assert None not in (first, second)
    assert first != second


def test_a_setting_changes_the_digest_and_follows_the_model():
    before, plain = settings.current(), digest(jnp.sin)
    jax.config.update("jax_export_ignore_forward_compatibility", True)
    changed = digest(jnp.sin)
    settings.apply(before)
    assert changed != plain == digest(jnp.sin)


def test_a_program_with_state_or_a_rule_of_its_own_has_no_digest():
    counter = jax.new_ref(0.0)
    assert digest(lambda x: (jax.ref.addupdate(counter, ..., 1.0), x)) is None
    batched = jax.custom_batching.custom_vmap(jnp.sin)
    batched.def_vmap(lambda _, axes, x: (x, axes[0]))
    assert digest(batched) is None


def test_a_program_that_cannot_be_read_has_no_digest(monkeypatch):
    traced = jax.make_jaxpr(jax.lax.sin)(1.0)
    traced.eqns[0].params["accuracy"] = object()
    assert fingerprint(traced).digest is None
    assert fingerprint(traced).operations == 1
    monkeypatch.delattr(type(traced.eqns[0].source_info.traceback), "raw_frames")
    assert digest(jnp.cos) is None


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
