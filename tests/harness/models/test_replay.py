import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcross.harness.models.replay import replaying
from tests.converters.programs import floats, program_of

pytestmark = pytest.mark.quick


def traced(program):
    return jax.make_jaxpr(program.fn)(*program.input_specs)


@pytest.mark.parametrize("shapes", [None, ["b, _"]])
def test_a_replay_is_the_same_program_from_the_same_lines_without_a_call(shapes):
    calls = []

    def model(w, x):
        calls.append(x.shape)
        hidden = jax.nn.relu(x @ w)
        return [jnp.cumsum(hidden, 0) / x.shape[0], x]

    def lines(jaxpr):
        frames = [eqn.source_info.traceback.frames for eqn in jaxpr.eqns]
        return [[f.line_num for f in each if f.function_name.endswith(".model")] for each in frames]

    program = program_of(model, [floats(2, 4)], [floats(4, 3)], shapes)
    copy = replaying(program)
    again = traced(copy)
    assert len(calls) == 1
    assert str(again) == str(traced(program))
    assert lines(again) == lines(traced(program))
    assert all(lines(again))

    other = floats(5, 4)
    np.testing.assert_array_equal(copy.fn(other)[0], program.fn(other)[0])
