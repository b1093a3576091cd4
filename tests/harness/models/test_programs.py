"""Every way of running a trace again must take every kind of program."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxcross import ModelHarness
from jaxcross.harness.models.example import Row
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.input_chooser import InputChooser
from jaxcross.harness.models.jax_function import JaxFunction
from jaxcross.harness.models.jaxprs.disturbed import disturbed_runs
from jaxcross.harness.models.trials import outline_trials

pytestmark = pytest.mark.quick

X = np.random.default_rng(0).normal(size=(4, 12)).astype(np.float32)
IDS, PAIRS = np.int32([1, 2, 5, 7]), np.int32([[1, 2], [0, 3], [2, 5], [1, 4]])


@jax.custom_vjp
def with_vjp(x, i):
    return x[:, i]


with_vjp.defvjp(lambda x, i: (x[:, i], None), lambda _, g: (None, None))


@jax.custom_batching.custom_vmap
def with_vmap_rule(x, i):
    return x[:, i]


with_vmap_rule.def_vmap(lambda *_: NotImplemented)


def with_ref(x, i):
    ref = jax.new_ref(x)
    ref[:, i] += 1.0
    return ref[...] + ref[0, i[0]]


# Each takes X and integers that index its last axis.
PROGRAMS = {
    "index": (jax.vmap(lambda row, i: row[i]), IDS),
    "slice": (jax.vmap(lambda row, i: lax.dynamic_slice(row, (i,), (2,))), IDS),
    "update": (jax.vmap(lambda row, i: lax.dynamic_update_slice(row, row[:2], (i,))), IDS),
    "set": (jax.vmap(lambda row, i: row.at[i].set(0)), IDS),
    "set several": (jax.vmap(lambda row, i: row.at[i].set(row[:2])), PAIRS),
    "unique gather": (lambda x, i: x.at[:, i].get(unique_indices=True), IDS),
    "sorted sums": (
        jax.vmap(lambda row, i: jax.ops.segment_sum(row[:2], i, 12, indices_are_sorted=True)),
        PAIRS,
    ),
    "gradient": (jax.vmap(jax.grad(lambda row, i: jnp.sin(row[i]))), IDS),
    "gradient of an integer": (
        lambda x, i: jax.grad(lambda x, i: x[:, i].sum(), (0, 1), allow_int=True)(x, i)[0],
        IDS,
    ),
    "custom_vjp": (with_vjp, IDS),
    "custom_vmap": (with_vmap_rule, IDS),
    "remat": (jax.checkpoint(jax.vmap(lambda row, i: row[i])), IDS),
    "ref": (with_ref, IDS),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_indices_are_drawn_over_their_whole_axis(name):
    fn, ids = PROGRAMS[name]
    model = FlatModel.of(ModelHarness.from_function(fn, [X, ids]))
    program = model.program(Row(name, name, None))
    chooser = InputChooser(JaxFunction(model), program, outline_trials(model, program, 0, 3), print)
    drawn = np.stack([trial.inputs[1] for trial in chooser.choose()])
    assert len(np.unique(drawn, axis=0)) == len(drawn) >= 6
    assert (drawn.min(), drawn.max()) == (0, 10 if name in ("slice", "update") else 11)
    if name == "index":  # One index in each batch is sorted whatever its value.
        assert (np.diff(drawn) < 0).any()


@pytest.mark.parametrize("name", ["update", "gradient", "custom_vmap", "ref"])
def test_an_undisturbed_run_gives_jaxs_values(name):
    fn, ids = PROGRAMS[name]
    runs = disturbed_runs(lambda *flat: [fn(*flat)])([X, ids])
    np.testing.assert_allclose(runs.overflows[0][0], fn(X, ids), rtol=1e-6)
