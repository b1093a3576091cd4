"""A check that cannot be made is named, and arrays that are closed over get generic values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxcross import EntryPoint, StatefulHarness
from jaxcross.harness.models import jax_function
from jaxcross.harness.models.constants import untrained_constants
from jaxcross.harness.models.runs.extra_checks import extra_checks
from tests.harness.models.recorded import reference_of, script_of
from tests.harness.models.test_trials import TABLE, X, extra_for, script

pytestmark = pytest.mark.quick

IDS, ZEROS, ONES = np.int32([1, 2, 3]), np.zeros(7, np.float32), np.ones(7, np.float32)


def unchecked(*args, **options):
    return reference_of(script(*args, **options)).unchecked


def guarded(test):
    def check(x):
        assert test(np.asarray(x))
        return x

    return lambda x: jax.pure_callback(check, jax.ShapeDtypeStruct(x.shape, x.dtype), x)


@pytest.mark.parametrize("broken", ["Watcher", "uses_of"])
def test_a_failure_of_the_analysis_names_the_inputs_that_it_keeps(monkeypatch, broken):
    assert not unchecked([IDS], fn=lambda i: TABLE[i])
    monkeypatch.setattr(jax_function, broken, lambda *_: 1 / 0)
    (message,) = unchecked([IDS], fn=lambda i: TABLE[i])
    assert "ZeroDivisionError" in message
    assert "inputs[0] kept the example's values" in message


def test_integers_that_no_draw_can_change_are_named_unless_there_is_a_sample():
    def only_the_example(i):
        return TABLE[jnp.where((i * i).sum() + (i**3 * IDS).sum() == 112, 0, 5000)]

    (message,) = unchecked([IDS], fn=only_the_example)
    assert "No values but the example's were tried for inputs[0]" in message
    assert not unchecked([IDS], fn=only_the_example, sample=lambda *_: [IDS])


def test_a_size_at_which_jax_raises_is_named():
    messages = unchecked([X], ("(b, _)",), guarded(lambda x: len(x) < 20))
    assert [message.partition(" is left out")[0] for message in messages] == ["A trial (b=34)"]


def test_a_guard_may_refuse_some_probes_but_not_all():
    assert not extra_for(guarded(lambda x: (x > 0).all()), abs(X)).unchecked
    narrow = guarded(lambda x: (x > 0).all() and x.min() >= 0.99 and 3 < x.max() < 9 < x.sum())
    x = np.linspace(1, 4, 7, dtype=np.float32)
    (message,) = extra_for(lambda x: narrow(x * (x.std() > 0.1)), x).unchecked
    assert message.startswith("No probe was tried")


def test_outputs_that_never_change_are_named_if_they_depend_on_the_inputs():
    (message,) = extra_for(lambda x: x > 1e30, X).unchecked
    assert "the same on every trial and probe" in message
    assert not extra_for(lambda x: x > 100, X).unchecked
    assert not extra_for(lambda x: jnp.full(2, x.shape[0]), X).unchecked


def test_a_weight_that_cannot_take_generic_values_does_not_keep_the_others_from_it():
    found = extra_for(lambda a, b, x: x + a + jnp.sqrt(-b), X, weights=[ZEROS, ZEROS])
    assert list(found.generic.weights) == [0]
    assert "No generic values were tried for variables[1]" in found.unchecked[0]
    other = ZEROS.copy()
    found = extra_for(lambda x: x + ZEROS + jnp.sqrt(-jnp.asarray(other)), X)
    assert (len(found.generic.constants), found.unchecked) == (1, ())


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: f,
        jax.jit,
        lambda f: jax.checkpoint(jax.jit(f)),
        lambda f: lambda x: lax.map(jax.jit(f), x),
        lambda f: lambda x: lax.cond(x[0, 0] < 1e30, jax.jit(f), jnp.sin, x),
    ],
)
def test_closed_over_weights_are_replaced_at_any_depth(wrap):
    bias = jnp.zeros(7)
    found = script([X], ("(b, _)",), wrap(lambda x: x * ONES + bias))
    extra = extra_checks(found.recorder, reference_of(found))
    scale, shift = sorted(extra.generic.constants.values(), key=lambda values: -values.sum())
    expected = extra.suites["weights"].runs[0].steps[0].outputs[0]
    np.testing.assert_allclose(expected, X * scale + shift, atol=1e-6)
    model = extra.generic.applied_to(found.model).entries[""]
    np.testing.assert_allclose(model.apply([], X[:1])[0], expected[:1], atol=1e-6)


def test_masks_iotas_and_identities_are_no_weights():
    square = np.ones((7, 7), np.float32)
    constants = [np.tril(square), np.eye(7) * 1e-6, np.triu(square) * -1e9, square * -1e9]
    constants += [np.arange(7) / 1e4, np.ones(7, bool), np.zeros(7, int), np.float32(1e-5)]
    assert not untrained_constants(jax.make_jaxpr(lambda x: [x * c for c in constants])(ONES))


def test_a_size_at_which_sample_raises_is_named():
    def sample(rng, dims):
        return [np.tile(X, (4, 1))[np.arange(dims["b"])]]

    (message,) = unchecked([X], ("(b, _)",), sample=sample)
    assert "A trial (b=34) is left out, as `sample` raised IndexError" in message


def test_an_entry_point_names_only_its_own_inputs():
    def step(_, count, ids):
        return jax.pure_callback(np.negative, count, count), jax.pure_callback(
            np.negative, ids, ids
        )

    harness = StatefulHarness((), np.int32(0), {"step": EntryPoint(step, [IDS])})
    (message,) = reference_of(script_of(harness)).unchecked
    assert "step: No values but the example's were tried for inputs[0], as" in message
