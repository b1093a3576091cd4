import numpy as np
import pytest
from jax import lax

import jaxcross
from jaxcross.harness.models.example import Example, Row
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.sizes import trial_sizes

X = np.ones((8, 8), np.float32)


def model(fn=lambda x: x, constraints=()):
    harness = jaxcross.ModelHarness.from_function(fn, [X], polymorphic_constraints=constraints)
    return FlatModel.of(harness)


def test_each_none_is_a_symbol_of_its_own():
    program = model().program(Row("a", "a", ("(None, None)",)))
    assert program.polymorphic_shapes == ["(unknown1, unknown2)"]


def test_a_constraint_holds_in_the_variants_that_have_its_symbols():
    rows = Example("a", "", [["(b, _)"], ["(b, t)"]]).rows()
    found = [model(constraints=["t >= 4"]).program(row).constraints for row in rows]
    assert found == [(), (), ("t >= 4",)]


@pytest.mark.parametrize(
    ("variants", "fault"),
    [
        ([], "names b, t, which no"),
        ([["(b, _)"]], "names t,"),
        ([["(b, _)"], ["(_, t)"]], "togeth"),
    ],
)
def test_a_constraint_that_holds_nowhere_is_an_error(variants, fault):
    for row in Example("a", "", variants).rows():
        with pytest.raises(ValueError, match=fault):
            model(constraints=["b >= t"]).program(row)


def test_to_tfjs_reads_shapes_alike(tmp_path):
    with pytest.raises(ValueError, match="names b, which no shape has"):
        jaxcross.to_tfjs(abs, [X], tmp_path / "a", ["(batch, _)"], ["b >= 4"])
    shapes = []
    jaxcross.to_tfjs(lambda x: shapes.append(x.shape) or x, [X], tmp_path / "a", ["(None, None)"])
    assert shapes[0][0] != shapes[0][1]


def test_the_smallest_trial_has_room_for_the_windows():
    def pooled(x):
        return lax.reduce_window(x, 0.0, lax.add, (1, 5), (1, 2), "VALID")

    program = model(pooled).program(Row("a", "a", ("(b, t)",)))
    assert trial_sizes(program, {"b": 8, "t": 8}, 3, lambda _: True)[1] == [{"b": 1, "t": 5}]
