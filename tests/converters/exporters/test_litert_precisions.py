import jax
import numpy as np
import pytest

from tests.converters.programs import floats, loaded, program_of, started

WEIGHTS = [floats(256, 256) / 16, floats(256, 16, seed=1)]
BATCHES = [[floats(8, 256, seed=seed)] for seed in range(10, 18)]


def mlp(batches):
    def model(first, second, x):
        return [jax.nn.relu(x @ first) @ second]

    return program_of(model, BATCHES[0], WEIGHTS, ["b, _"], calibration=lambda: batches)


def snr_db(converter, program, folder):
    x = floats(5, 256, seed=2)
    with loaded(converter, program, folder) as run:
        (found,), (expected,) = run([x]), program.fn(x)
    assert found.dtype == np.float32
    return 20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(found - expected))


@pytest.mark.parametrize(("name", "share"), [("jax2tflite_fp16", 0.55), ("jax2tflite_int8", 0.32)])
def test_is_smaller_and_lossy_but_above_its_floor(name, share, tmp_path):
    converter = started(name)
    assert converter.min_snr_db < snr_db(converter, mlp(BATCHES), tmp_path) < 90
    assert (tmp_path / "model.tflite").stat().st_size < share * sum(w.nbytes for w in WEIGHTS)


def test_int8_falls_below_its_floor_when_calibrated_on_the_wrong_range(tmp_path):
    converter, small = started("jax2tflite_int8"), [[x / 10] for (x,) in BATCHES]
    assert snr_db(converter, mlp(small), tmp_path) < converter.min_snr_db


def test_a_mask_does_not_take_the_range_of_the_int8_layers(tmp_path):
    def model(first, second, x):
        scores = jax.nn.relu(x @ first) @ second / 16
        return [jax.nn.softmax(scores - 1e4 * (x[:, :16] > 1))]

    converter = started("jax2tflite_int8")
    program = program_of(model, BATCHES[0], WEIGHTS, ["b, _"], calibration=lambda: BATCHES)
    assert snr_db(converter, program, tmp_path) > converter.min_snr_db


def test_int8_needs_calibration_inputs(tmp_path):
    with pytest.raises(ValueError, match="needs calibration inputs"):
        started("jax2tflite_int8").convert(mlp([]), tmp_path)
