import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxcross import ModelHarness
from jaxcross.harness.models.runs.extra_checks import extra_checks
from jaxcross.harness.models.sizes import MAX_VALUE_BYTES
from jaxcross.harness.models.untrained import untrained
from tests.harness.models.recorded import reference_of, script_of

pytestmark = pytest.mark.quick

X = np.random.default_rng(0).normal(size=(3, 7)).astype(np.float32)
TABLE = jnp.arange(1000.0)


def script(inputs, shapes=None, fn=None, seed=0, count=3, name="m", batches=(), **options):
    weights = options.pop("weights", ())
    apply = (lambda w, *x: fn(*w, *x)) if fn else (lambda _, *x: x)
    harness = ModelHarness(apply, weights, inputs, **options)
    return script_of(harness, shapes, seed, count, name, batches)


def trials(*args, **options):
    return script(*args, **options).recorder.choosers[""].choose()


def shapes_of(drawn):
    return [trial.inputs[0].shape for trial in drawn]


def drawn_for(fn, *inputs):
    """The first input of each trial but the example's."""
    return np.stack([trial.inputs[0] for trial in trials(list(inputs), fn=fn)[1:]])


def extra_for(fn, *inputs, **options):
    found = script(list(inputs), fn=fn, **options)
    return extra_checks(found.recorder, reference_of(found))


def untaken(fn, *inputs):
    """The bodies that no trial ran, each with whether a probe did."""
    found = script(list(inputs), fn=fn)
    reference = reference_of(found)
    probed = extra_checks(found.recorder, reference).probed
    return {body: (entry, body) in probed for entry, body in reference.untaken}


def probes_of(fn, x):
    return [run.steps[0] for run in extra_for(fn, x).suites["probe"].runs]


@pytest.mark.parametrize(
    ("shape", "spec", "constraints", "expected"),
    [
        ((4, 3), "(b, _)", [], [(4, 3), (1, 3), (33, 3)]),
        ((7,), "(b,)", [], [(7,), (1,), (34,)]),
        ((1, 3), "(b, ...)", [], [(1, 3), (34, 3), (3, 3)]),
        ((8, 8), "(4*b, 4*b)", [], [(8, 8), (4, 4), (132, 132)]),
        ((4, 4), "(b, t)", [], [(4, 4), (1, 1), (33, 35)]),
        ((6,), "(b,)", ["b >= 4"], [(6,), (4,), (33,)]),
        ((6,), "(b,)", ["b <= 6"], [(6,), (1,), (5,)]),
        ((256,), "(b,)", ["mod(b, 128) == 0"], [(256,), (128,), (512,)]),
        ((2, 5), "(b, b + t)", [], [(2, 5), (1, 2), (33, 67)]),
        ((3, 9), "(b, b*b)", [], [(3, 9), (1, 1), (34, 1156)]),
    ],
)
def test_a_symbolic_row_runs_at_its_own_the_smallest_and_a_large_size(
    shape, spec, constraints, expected
):
    drawn = trials([np.zeros(shape)], (spec,), count=1, polymorphic_constraints=constraints)
    assert shapes_of(drawn) == expected


def test_sizes_keep_to_a_bound_on_memory_and_to_what_the_model_takes():
    wide = trials([np.zeros(2)], ("(b,)",), lambda x: jnp.outer(x, jnp.ones(400_000)).sum(1))
    assert 8 < max(shapes_of(wide))[0] <= MAX_VALUE_BYTES / 1_600_000

    def positions(x):
        return x + (TABLE[:10][: x.shape[0]] if isinstance(x.shape[0], int) else 0)

    assert max(shapes_of(trials([np.zeros(2)], ("(b,)",), positions))) == (9,)


def test_too_few_sizes_are_a_weak_check():
    drawn = trials([np.zeros(2)], ("(b,)",), polymorphic_constraints=["b <= 2"])
    assert shapes_of(drawn) == [(2,), (1,), (2,)]
    few = script([np.zeros(2)], ("(b,)",), polymorphic_constraints=["b <= 2"])
    assert "only 2 of 3 sizes" in reference_of(few).notes[0]


def test_an_example_that_does_not_fit_its_variant_is_refused():
    with pytest.raises(ValueError, match=r"\(6,\), which do not fit \(4\*b\)"):
        trials([np.zeros(6)], ("(4*b,)",))


def test_floats_are_drawn_in_range_and_rows_differ():
    floats, ids = np.float32([[2, 3], [2.5, -np.inf]]), np.int32([[7, 90, 8], [7, 90, 8]])
    first, _, large, *_ = trials([floats, ids, np.ones(50)], ("(b, _)", "(b, _)", None))
    np.testing.assert_array_equal(first.inputs[0], floats)
    finite = large.inputs[0][np.isfinite(large.inputs[0])]
    assert len(set(finite)) == 50
    assert ((finite >= 2) & (finite <= 3)).all()
    assert len(np.unique(large.inputs[1], axis=0)) == 33
    assert -1 <= large.inputs[2].min() < 0 < large.inputs[2].max() <= 1


@pytest.mark.parametrize(
    ("fn", "example", "low", "high"),
    [
        (lambda ids: TABLE[ids], np.ones((2, 4), np.int32), 0, 999),
        (lambda ids: jnp.take(TABLE, ids + 10), np.ones(8, np.int32), -10, 989),
        (lambda ids: TABLE[ids] + TABLE[:50][ids], np.ones(8, np.int32), 0, 49),
        (lambda ids: TABLE[ids.astype(int)], np.ones(8, np.float32), 0, 999),
        (lambda ids: jax.nn.one_hot(ids, 12), np.zeros(8, np.int32), 0, 11),
        (lambda at: jnp.asarray(X).at[:, at].set(1), np.int32(0), 0, 6),
        (lambda at: lax.dynamic_slice(X, (0, at), (3, 4)), np.int32(0), 0, 3),
        (lambda n: X * (jnp.arange(7) < n[:, None]), np.int32([7, 7, 7]), 1, 7),
        (lambda n: lax.switch(n, [jnp.sin, jnp.cos, jnp.tanh], X), np.int32(0), 0, 2),
        (lambda image: image / 255, np.zeros((1, 8, 8, 3), np.uint8), 0, 255),
        (lambda mask: jnp.where(mask, X, 0), np.ones((3, 7), bool), 0, 1),
        (lambda mask: X * mask, np.ones((3, 7), np.int32), 0, 1),
        (lambda flag: lax.cond(flag, jnp.sin, jnp.cos, X), np.False_, 0, 1),
    ],
)
def test_integers_and_booleans_cover_what_the_program_makes_valid(fn, example, low, high):
    drawn = drawn_for(fn, example)
    assert (drawn.min(), drawn.max()) == (low, high)


def test_every_trial_has_another_key():
    for key in (jax.random.key(5), jax.random.PRNGKey(5)):
        drawn = drawn_for(lambda key: jax.random.normal(key, (2,)), key)
        assert len(np.unique([*drawn, [0, 5]], axis=0)) == len(drawn) + 1


def test_no_draw_masks_a_whole_row_divides_by_zero_or_writes_a_place_twice():
    assert drawn_for(lambda mask: jnp.where(mask, X, 0), np.ones((3, 7), bool)).any(-1).all()
    assert (drawn_for(lambda n: 100 // (n - 3), np.int32([1, 2, 4, 5])) != 3).all()
    places = drawn_for(lambda at: TABLE[:7].at[at].set(X[0, :5]), np.arange(5, dtype=np.int32))
    assert all(len(set(row)) == 5 for row in places)
    assert len(np.unique(places, axis=0)) > 1


def test_a_trip_count_stays_small_and_no_draw_hangs():
    counts = drawn_for(lambda n: lax.fori_loop(0, n, lambda _, x: x / 2, X), np.int32(3))
    assert len(set(counts)) > 2
    assert 0 <= counts.min() <= counts.max() <= 10
    even = drawn_for(lambda n: lax.while_loop(lambda k: k != 0, lambda k: k - 2, n), np.int32(6))
    assert not (even % 2).any()


def test_a_branch_that_the_inputs_steer_is_taken_or_reported():
    assert not untaken(lambda n: lax.cond(n == 77, jnp.sin, jnp.cos, X), np.int32(0))
    assert not untaken(lambda x: lax.cond(TABLE[3] > 0, jnp.sin, jnp.cos, x), X)
    probed = untaken(lambda x: lax.cond(x.max() > 50, jnp.sin, jnp.cos, x), X)
    ((place, by_a_probe),) = probed.items()
    assert (place.words, by_a_probe) == ("the true branch of the cond", True)
    never = untaken(lambda x: lax.cond(x.sum() == 1234.5, jnp.sin, jnp.cos, x), X)
    assert list(never.values()) == [False]


def test_probes_go_beyond_the_example_where_jax_has_an_answer():
    probes = [t.inputs[0] for t in probes_of(jnp.tanh, abs(X))]
    assert any((x < 0).all() for x in probes)
    assert any(not x.any() for x in probes)
    assert any(x.min() > 10 for x in probes)
    assert any(0 < x.max() < 1e-5 for x in probes)
    assert all(np.isfinite(t.outputs[0]).any() for t in probes_of(jnp.log, abs(X)))


def test_only_weights_that_look_untrained_are_replaced():
    weights = [X, np.zeros(7), np.ones(7), X * 1e-6, np.eye(3), np.float32(0.7), np.zeros(7, int)]
    assert untrained(weights) == [1, 2, 3, 4]
    found = extra_for(
        lambda w, v, x: w * x / jnp.sqrt(v), X, weights=[X, np.zeros(7, np.float32) + 1e-9]
    )
    assert list(found.generic.weights) == [1]
    assert len(set(found.generic.weights[1])) == 7
    assert found.generic.weights[1].min() > 0.01


def test_trials_depend_on_the_seed_and_the_name_alone():
    def drawn(**settings):
        return trials([np.zeros(4)], **settings)[1].inputs[0].tolist()

    assert drawn() == drawn() == drawn(count=5)
    assert drawn() != drawn(seed=1)
    assert drawn() != drawn(name="other")


def test_sample_gives_the_inputs_and_is_held_to_the_shapes():
    def sample(rng, dims):
        return [rng.integers(100, 200, dims["b"])]

    drawn = trials([np.int32([1, 2])], ("(b,)",), sample=sample)
    assert shapes_of(drawn) == [(2,), (1,), (33,)]
    assert drawn[2].inputs[0].min() >= 100
    with pytest.raises(ValueError, match=r"returned int32\[9\] for inputs\[0\].*needs int32\[1\]"):
        trials([np.int32([1, 2])], ("(b,)",), sample=lambda rng, dims: [np.arange(9)])


@pytest.mark.parametrize("real_batches", [0, 1, 5])
def test_a_calibrated_model_is_never_judged_on_its_calibration_data(real_batches):
    batches = [[np.float32([n, n + 1])] for n in range(real_batches)]
    found = script([np.float32([-5, 5])], batches=batches)
    calibration = found.calibration()
    runs = reference_of(found, calibration).trials.runs
    judged = {run.steps[0].inputs[0].tobytes() for run in runs if run.held_out}
    assert judged
    assert calibration
    assert not judged & {run.steps[0].inputs[0].tobytes() for run in calibration}
    assert {b[0].tobytes() for b in batches} <= {run.steps[0].inputs[0].tobytes() for run in runs}
