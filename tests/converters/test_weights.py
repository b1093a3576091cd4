import numpy as np
import pytest

from jaxcross.converters.weights import TooLargeError, bind_small_weights
from tests.converters.programs import floats, program_of, started


@pytest.mark.parametrize("name", ["tfjs", "jax2tflite", "stablehlo"])
def test_a_model_past_2_gib_is_refused_before_it_is_traced(name, tmp_path):
    huge = np.broadcast_to(np.float32(1), (3 * 2**28,))
    program = program_of(lambda *_: pytest.fail("It was traced."), [floats(1)], [huge])
    with pytest.raises(TooLargeError, match=r"3\.00 GiB, past the 2 GiB \w+ limit"):
        started(name).convert(program, tmp_path)


def test_binding_small_weights_keeps_each_in_its_place():
    weights = [floats(2), floats(2**14), floats(3), floats(2**15)]
    bound = bind_small_weights(program_of(lambda *all_: list(all_), [floats(1)], weights))
    assert [weight.size for weight in bound.weights] == [2**14, 2**15]
    given = bound.apply(["first", "second"], "x")
    assert [x if isinstance(x, str) else x.size for x in given] == [2, "first", 3, "second", "x"]
