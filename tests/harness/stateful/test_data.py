"""Real inputs, calibration runs and metrics of whole runs, for models with state."""

import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.mutation_rows import final_result, prepared_row
from jaxcross import EntryPoint, Metric, StatefulHarness, UsageError, metrics
from jaxcross.harness.tasks.row_store import load_row
from tests.harness.models.recorded import reference_of, script_of

RNG = np.random.default_rng(0)
W, X = (RNG.normal(size=(64, 64)) / 8).astype("float32"), RNG.normal(size=(2, 64)).astype("float32")
DATA = RNG.normal(size=(24, 64)).astype("float32")

pytestmark = pytest.mark.usefixtures("own_registry")


@pytest.fixture(autouse=True)
def _short_long_runs(monkeypatch):
    monkeypatch.setattr("jaxcross.harness.models.runs.long_runs._MOST_CALLS", 128)


def listen(w, state, frames):
    state = jnp.tanh(state / 2 + frames @ w)
    return state, state


def stream(scenario=None, sample=None):
    entries = {
        "listen": EntryPoint(listen, [X], sample=sample),
        "scale": EntryPoint(lambda w, state, gain: (state * gain, None), [np.float32(0.9)]),
    }
    return StatefulHarness(W, 0 * X, entries, scenario)


def heard(runs):
    return np.concatenate([s.inputs[0] for run in runs for s in run.steps if s.entry == "listen"])


def test_real_batches_are_consecutive_calls_and_calibration_is_held_out(tmp_path):
    np.savez(tmp_path / "data.npz", frames=DATA)
    with prepared_row("m", stream, inputs=str(tmp_path / "data.npz"), lossy=True) as spec:
        row = load_row(spec)
        (judged,) = (run for run in row.reference.trials.runs if run.held_out)
        np.testing.assert_array_equal(heard([judged]), DATA[:12])
        batches = list(row.program.entries["listen"].calibration())
        np.testing.assert_array_equal(np.concatenate([x for x, _ in batches[:6]]), DATA[12:])
        assert batches[1][1].any()
        assert final_result(spec, "onnx+fp16").status == "pass"


def test_labels_reach_the_calls_of_their_entry_point_in_long_runs_too(tmp_path):
    np.savez(tmp_path / "data.npz", frames=DATA, labels=np.tanh(DATA @ W).argmax(-1))
    entries = {
        "listen": EntryPoint(listen, [X]),
        "peek": EntryPoint(lambda w, state: (state, state)),
    }
    harness = StatefulHarness(W, 0 * X, entries, metric=metrics.top1_accuracy(max_drop=0.5))
    with prepared_row("m", lambda: harness, inputs=str(tmp_path / "data.npz"), lossy=True) as row:
        result = final_result(row, "onnx+fp16")
    assert (result.status, result.metric.samples) == ("pass", 12)


def test_data_that_fits_no_entry_point_is_refused_for_each(tmp_path):
    np.savez(tmp_path / "data.npz", frames=DATA[:, :3])
    wanted = r"(?s)entry point listen: .*wrong shape.*entry point scale: "
    with (
        pytest.raises(UsageError, match=wanted),
        prepared_row("m", stream, inputs=str(tmp_path / "data.npz")),
    ):
        pass


def test_a_stream_starts_a_new_run_where_a_cache_is_full():
    def store(w, state, x):
        return (state[0].at[state[1]].set(x), state[1] + 1), None

    harness = StatefulHarness(None, (np.zeros((4, 2, 64)), 0), {"store": EntryPoint(store, [X])})
    runs = script_of(harness, batches=[[x] for x in DATA.reshape(12, 2, 64)]).trials()
    assert [len(run.steps) for run in runs if run.held_out] == [4, 2]


def test_an_entry_points_sample_gives_all_inputs_but_the_examples():
    script = script_of(stream(sample=lambda rng, dims: [rng.uniform(5, 6, *dims.shapes)]))
    assert heard(script.trials())[2:].min() >= 5
    assert heard(script.calibration()).min() >= 5


def test_a_scenario_can_tell_calibration_from_a_verdict():
    def scenario(model, rng, purpose, inputs="its own"):
        assert inputs == "its own"
        model.listen(rng.uniform(size=X.shape) + {"verdict": 0, "calibration": 10}[purpose])

    script = script_of(stream(scenario))
    assert heard(script.trials()).max() < 1
    assert heard(script.calibration()).min() >= 10


def test_no_calibration_run_is_recorded_unless_a_column_may_ask_for_one(tmp_path):
    purposes = tmp_path / "purposes"  # The scenario that runs is a copy.

    def scenario(model, rng, purpose):
        purposes.write_text(purpose)
        model.listen(rng.normal(size=X.shape))

    with prepared_row("m", lambda: stream(scenario), calibrates=False):
        assert purposes.read_text() == "verdict"


def test_a_trial_that_is_also_a_calibration_run_flatters_the_file():
    script = script_of(stream(lambda model, rng: model.listen(X)))
    assert reference_of(script, script.calibration()).judged_on_calibration


def translator(metric, second_head=1.0):
    """Each token is the most likely after the one before, so one wrong token changes the rest."""

    def decode(w, state, token):
        state = jnp.tanh(3 * (state @ w + w[token]))
        fragile = state @ (w + second_head) - state.sum() * second_head
        return state, {"logits": state @ w.T, "other": fragile}

    def translate(model, rng, inputs):
        model.encode(*inputs)
        tokens = [np.int32(0)]
        for _ in range(6):
            tokens.append(np.int32(model.decode(tokens[-1])["logits"].argmax()))
        return " ".join(map(str, tokens[1:]))

    encode = EntryPoint(lambda w, state, source: (source, None), [X[0]])
    entries = {"encode": encode, "decode": EntryPoint(decode, [np.int32(3)])}
    return StatefulHarness(W, 0 * W[0], entries, translate, metric=metric)


def same(sentence, reference):
    return sentence == reference


def test_a_metric_scores_the_sentence_that_the_file_itself_generates():
    metric = Metric(same, max_drop=0.2, per_run=True, samples=10)
    with prepared_row("m", lambda: translator(metric), lossy=True) as row:
        fine, coarse = (final_result(row, column) for column in ("onnx+fp16", "onnx+int4"))
    assert (fine.status, coarse.status) == ("pass", "mismatch")
    assert coarse.metric.value < 0.8 < fine.metric.value
    assert fine.metric.samples >= 10


def test_an_output_that_the_scenario_ignores_is_still_judged_by_its_noise():
    metric = Metric(same, max_drop=0.9, per_run=True, samples=4)
    with prepared_row("m", lambda: translator(metric, second_head=300.0), lossy=True) as row:
        result = final_result(row, "onnx+fp16")
    assert result.fault.output == "output['other']"
    assert result.message.endswith("does not read that.")
