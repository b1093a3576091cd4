"""Stateful harnesses and their scenarios, in this process."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jaxcross import EntryPoint, StatefulHarness
from jaxcross.harness.models.example import Row
from jaxcross.harness.models.runs import scenario
from tests.harness.models.recorded import script_of

X = np.ones(3, np.float32)


def recorded(harness):
    script = script_of(harness, count=1)
    return script.model, script.trials()[0]


def twice(model, rng):
    model.add(X)
    model.add(2 * X)


def add(_, state, x):
    return {"sum": state["sum"] + x}, state["sum"] + x


def adding(fn=add, scenario=twice):
    return StatefulHarness(None, {"sum": 0 * X}, {"add": EntryPoint(fn, [X])}, scenario)


class Linen(nn.Module):
    @nn.compact
    def add(self, x):
        total = self.variable("totals", "sum", jnp.zeros, 3)
        total.value += x * self.param("gain", nn.initializers.ones, 3)
        return total.value


class Nnx(nnx.Module):
    def __init__(self):
        self.gain, self.total, self.unused = nnx.Param(X), nnx.BatchStat(0 * X), nnx.Cache(X)

    def add(self, x):
        self.total[...] += x * self.gain[...]
        return self.total[...]


class Equinox(eqx.Module):
    gain: jax.Array
    total: eqx.nn.StateIndex

    def __init__(self):
        self.gain, self.total = jnp.ones(3), eqx.nn.StateIndex(jnp.zeros(3))

    def add(self, x, state):
        total = state.get(self.total) + x * self.gain
        return total, state.set(self.total, total)


def linen():
    variables = {"params": {"gain": X}, "totals": {"sum": 0 * X}}
    return StatefulHarness.from_linen(
        Linen(), variables, {"add": [X]}, mutable="totals", scenario=twice
    )


def equinox():
    module, state = eqx.nn.make_with_state(Equinox)()
    return StatefulHarness.from_equinox(module, {"add": [X]}, state=state, scenario=twice)


@pytest.mark.quick
@pytest.mark.parametrize(
    "make",
    [adding, linen, equinox, lambda: StatefulHarness.from_nnx(Nnx(), {"add": [X]}, scenario=twice)],
)
def test_each_librarys_state_is_found_and_carried(make):
    model, run = recorded(make())
    assert [leaf.tolist() for leaf in model.state] == [[0, 0, 0]]
    assert [step.outputs[0][0] for step in run.steps] == [1, 3]
    assert [state[0][0] for state in run.states()] == [0, 1, 3]
    assert model.program(Row("m", "m")).entries["add"].names().inputs[0] == "x"


def test_without_a_scenario_each_method_is_called_on_drawn_inputs_of_several_sizes():
    class Coder(nn.Module):
        def encode(self, x):
            return 2 * x

        def decode(self, z):
            return z / 2

    entries = {"encode": EntryPoint("encode", [X], ["(n,)"]), "decode": [X]}
    model, run = recorded(StatefulHarness.from_linen(Coder(), {}, entries))
    assert not model.state
    assert [step.entry for step in run.steps] == ["encode", "decode"] * 4
    assert len({(step.entry, step.inputs[0].tobytes()) for step in run.steps}) == 8
    assert len({step.inputs[0].shape for step in run.steps}) > 2


def endless(model, rng):
    while True:
        try:  # noqa: SIM105 (as a user might write it)
            model.add(X)
        except Exception:
            pass


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (
            {"fn": lambda _, s, x: ({"sum": x[:2]}, x)},
            r"add changes state\['sum'\] from float32\[3\] to float32\[2\]",
        ),
        ({"fn": lambda _, s, x: ({"sum": x.astype(int)}, x)}, r"to int32\[3\]"),
        ({"fn": lambda _, s, x: ({**s, "more": x}, x)}, r"state\['more'\] from missing"),
        ({"fn": lambda _, s, x: x}, r"add must return \(state, outputs\)"),
        ({"scenario": lambda m, rng: m.ad(X)}, "no entry point 'ad', only add"),
        (
            {"scenario": lambda m, rng: m.add(X[:2])},
            r"gave add float32\[2\], and it takes float32\[3\]",
        ),
        ({"scenario": lambda m, rng: m.add(X, X)}, r"gave add inputs\[0\], inputs\[1\]"),
        (
            {"scenario": lambda m, rng: (m.add(X), 1 / 0)},
            r"scenario of trial 1, after step 1 \(add\)",
        ),
        ({"scenario": lambda m, rng: None}, "calls nothing"),
        ({"scenario": endless}, "does not end: .* 50 calls, the last to add"),
    ],
)
def test_bad_input_names_the_leaf_or_the_call(changes, cause, monkeypatch):
    monkeypatch.setattr(scenario, "MOST_CALLS", 50)
    with pytest.raises(Exception, match=cause):
        recorded(adding(**changes))


@pytest.mark.parametrize("name", ["reset", "a/b", "_own", "class", ""])
def test_an_entry_point_needs_a_name_that_can_be_a_method(name):
    with pytest.raises(ValueError, match="cannot name an entry point"):
        StatefulHarness(entries={name: EntryPoint(add, [X])})
