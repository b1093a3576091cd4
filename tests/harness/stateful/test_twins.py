"""A fault gets the same verdict in a plain row and wherever it stands in a model with state."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxcross
from benchmarks.mutation_rows import final_result, prepared_row
from jaxcross import EntryPoint, ModelHarness, StatefulHarness
from jaxcross.harness.models.entries import Model
from jaxcross.harness.tasks.row_store import load_row

RNG = np.random.default_rng(0)
W, X = (RNG.normal(size=(16, 16)) / 4).astype("float32"), RNG.normal(size=(4, 16)).astype("float32")
IDS, TICKS = np.int32([1, 2, 5, 7]), itertools.count()

pytestmark = pytest.mark.usefixtures("own_registry")


def plain(fn, w, x):
    return ModelHarness(fn, w, [x])


def second_output_of_a_second_entry(fn, w, x):
    tick = EntryPoint(lambda w, count: (count + 1, count))
    step = EntryPoint(lambda w, count, x: (count, {"a": count, "b": fn(w, x)}), [x])
    return StatefulHarness(w, np.int32(0), {"tick": tick, "step": step})


def in_the_state(fn, w, x):
    """The scenario starts from the example's inputs and from drawn ones, as a plain row does."""
    like = jax.eval_shape(fn, w, x)
    entries = {"step": EntryPoint(lambda w, state, x: (fn(w, x), None), [x])}

    def scenario(model, rng, inputs):
        model.step(*inputs)

    return StatefulHarness(w, np.zeros(like.shape, like.dtype), entries, scenario)


class Wrong(jaxcross.Converter):
    """Runs the entry points of `harness` in the place of the row's own."""

    harness = None

    def convert(self, program, artifact_dir):
        entry = Model.of(self.harness).entries[program.name.partition(".")[2]]
        self.run = jax.jit(lambda inputs: entry.apply(program.weights, *inputs))

    def load(self, artifact_dir):
        return lambda inputs: jax.device_get(self.run(inputs))


@pytest.fixture
def result_of(monkeypatch):
    def result(right, wrong):
        monkeypatch.setattr(Wrong, "harness", wrong)
        for module in ("cell", "caveats", "row_store"):
            monkeypatch.setattr(
                f"jaxcross.harness.tasks.{module}.make_converter", lambda _: Wrong()
            )
        with prepared_row("twin", lambda: right) as row:
            return final_result(row, "wrong")

    return result


def narrow(gain):
    return lambda w, x: (gain * jnp.tanh(x @ w)).astype(jnp.bfloat16)


def rare(w, x):
    return lax.cond(x.sum() == 1234.5, jnp.sin, jnp.cos, x)


def unrepeatable(w, x):
    return x @ w + next(TICKS)


# The model, the faulty conversion, the weights, the input, and the status with its caveats.
FAULTS = {
    "gain": (narrow(1), narrow(1.02), W, X, ["mismatch"]),
    "stale ids": (lambda w, i: w[i], lambda w, i: w[IDS], W, IDS, ["mismatch"]),
    "saturating": (
        lambda w, x: x @ w,
        lambda w, x: jnp.clip(x @ w, -20, 20),
        W,
        X,
        ["pass", "probe"],
    ),
    "lost bias": (lambda b, x: x + b, lambda b, x: x, 0 * W[0], X, ["pass", "weights"]),
    "branch": (rare, rare, W, X, ["pass", "branch"]),
    "unrepeatable": (unrepeatable, unrepeatable, W, X, ["model_error"]),
}


@pytest.mark.parametrize("kind", [plain, second_output_of_a_second_entry, in_the_state])
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_gets_one_verdict_in_every_kind_of_row(name, kind, result_of):
    right, wrong, weights, x, expected = FAULTS[name]
    result = result_of(kind(right, weights, x), kind(wrong, weights, x))
    assert [result.status, *(caveat.kind for caveat in result.caveats)] == expected


def test_each_probe_of_a_plain_row_is_one_call():
    """The review and `explain` find a call by its label, which two calls would share."""
    with prepared_row("twin", lambda: plain(lambda w, x: x @ w, W, X)) as row:
        assert {len(run.steps) for run in load_row(row).extra.suites["probe"].runs} == {1}


def test_a_method_that_generic_weights_spoil_is_not_passed_over_in_silence(result_of):
    entries = {
        "sound": EntryPoint(lambda b, state, x: (state, 2 * x), [X]),
        "frail": EntryPoint(lambda b, state, x: (state, x + jnp.sqrt(-abs(b))), [X]),
    }
    harness = StatefulHarness(0 * W[0], None, entries)
    (caveat,) = result_of(harness, harness).caveats
    assert caveat.message.startswith("No generic values were tried")


def test_a_probe_reads_the_state_that_it_wrote_and_the_fault_is_a_record(result_of):
    def harness(read):
        write = EntryPoint(lambda w, state, x: (x, None), [X])
        entries = {"write": write, "read": EntryPoint(lambda w, state: (state, {"y": read(state)}))}
        return StatefulHarness(None, 0 * X, entries)

    (caveat,) = result_of(
        harness(lambda x: 2 * x), harness(lambda x: jnp.clip(2 * x, -9, 9))
    ).caveats
    fault = caveat.fault
    assert (fault.kind, fault.step, fault.entry, fault.output) == (
        "values",
        2,
        "read",
        "output['y']",
    )
    assert fault.trial == "probe 8 (values 10 times larger)"
    assert caveat.message == fault.message
