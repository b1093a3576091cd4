import jax
import numpy as np
import pytest

from jaxcross import ModelHarness
from jaxcross.harness.models.example import Row
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.trials import draw_trials

pytestmark = pytest.mark.quick


def trials(inputs, shapes=None, seed=0, count=3, name="m", batches=(), **options):
    model = FlatModel.of(ModelHarness(lambda _, *x: x, None, inputs, **options))
    return draw_trials(model, model.program(Row(name, name, shapes)), seed, count, batches)


def shapes_of(drawn):
    return [trial.inputs[0].shape for trial in drawn.trials]


@pytest.mark.parametrize(
    ("shape", "spec", "constraints", "expected"),
    [
        ((4, 3), "(b, _)", [], [(4, 3), (1, 3), (5, 3)]),
        ((1, 3), "(b, ...)", [], [(1, 3), (3, 3), (5, 3)]),
        ((8, 8), "(4*b, 4*b)", [], [(8, 8), (4, 4), (12, 12)]),
        ((4, 4), "(b, t)", [], [(4, 4), (1, 1), (5, 7)]),
        ((6,), "(b,)", ["b >= 4"], [(6,), (4,), (7,)]),
        ((6,), "(b,)", ["b <= 6"], [(6,), (1,), (5,)]),
        ((256,), "(b,)", ["mod(b, 128) == 0"], [(256,), (128,), (384,)]),
        ((2, 5), "(b, b + t)", [], [(2, 5), (1, 2), (3, 8)]),
        ((3, 9), "(b, b*b)", [], [(3, 9), (1, 1), (5, 25)]),
    ],
)
def test_a_symbolic_row_runs_at_its_own_the_smallest_and_a_larger_size(
    shape, spec, constraints, expected
):
    drawn = trials([np.zeros(shape)], (spec,), count=1, polymorphic_constraints=constraints)
    assert shapes_of(drawn) == expected


def test_too_few_sizes_are_a_weak_check():
    drawn = trials([np.zeros(2)], ("(b,)",), polymorphic_constraints=["b <= 2"])
    assert shapes_of(drawn) == [(2,), (1,), (2,)]
    assert "only 2 of 3 sizes" in drawn.notes[0]


def test_an_example_that_does_not_fit_its_variant_is_refused():
    with pytest.raises(ValueError, match=r"\(6,\), which do not fit \(4\*b\)"):
        trials([np.zeros(6)], ("(4*b,)",))


def test_floats_are_drawn_in_range_and_the_rest_is_kept():
    floats, ids = np.float32([[2, 3], [2.5, -np.inf]]), np.int32([7, 9])
    inputs = [floats, ids, np.ones(50), jax.random.key(5)]
    first, _, last = trials(inputs, ("(b, _)", "(b,)", None, None)).trials
    np.testing.assert_array_equal(first.inputs[0], floats)
    finite = last.inputs[0][np.isfinite(last.inputs[0])]
    assert len(set(finite)) == 5
    assert ((finite >= 2) & (finite <= 3)).all()
    assert last.inputs[1].tolist() == [7, 9, 7]
    assert -1 <= last.inputs[2].min() < 0 < last.inputs[2].max() <= 1
    assert last.inputs[3].tolist() == [0, 5]


def test_trials_depend_on_the_seed_and_the_name_alone():
    def drawn(**settings):
        return trials([np.zeros(4)], **settings).trials[1].inputs[0].tolist()

    assert drawn() == drawn() == drawn(count=5)
    assert drawn() != drawn(seed=1)
    assert drawn() != drawn(name="other")


def test_sample_gives_the_inputs_and_is_held_to_the_shapes():
    def sample(rng, dims):
        return [rng.integers(100, 200, dims["b"])]

    drawn = trials([np.int32([1, 2])], ("(b,)",), sample=sample)
    assert shapes_of(drawn) == [(2,), (1,), (3,)]
    assert drawn.trials[2].inputs[0].min() >= 100
    with pytest.raises(ValueError, match=r"returned int32\[9\] for inputs\[0\].*needs int32\[1\]"):
        trials([np.int32([1, 2])], ("(b,)",), sample=lambda rng, dims: [np.arange(9)])


@pytest.mark.parametrize("real_batches", [0, 1, 5])
def test_a_calibrated_model_is_never_judged_on_its_calibration_data(real_batches):
    batches = [[np.float32([n, n + 1])] for n in range(real_batches)]
    drawn = trials([np.float32([-5, 5])], batches=batches)
    judged = {t.inputs[0].tobytes() for t in drawn.trials if t.after_calibration}
    assert judged
    assert drawn.calibration
    assert not judged & {batch[0].tobytes() for batch in drawn.calibration}
    assert {b[0].tobytes() for b in batches} <= {t.inputs[0].tobytes() for t in drawn.trials}
