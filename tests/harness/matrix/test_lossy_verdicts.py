"""Lossy cells in real runtimes, checked in one process by the tasks that workers run."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import jaxcross
from benchmarks.mutation_lossy import cells, verdict_of
from benchmarks.mutation_lossy_models import HEADS, harness
from jaxcross import metrics
from jaxcross.harness.models.runs import long_runs

W = (np.random.default_rng(0).normal(size=(64, 64)) / 8).astype(np.float32)
X = np.random.default_rng(1).normal(size=(400, 64)).astype(np.float32)

pytestmark = pytest.mark.usefixtures("own_registry")


def check(model, column, **more):
    (result,) = cells(lambda: model, [column], **more)
    return result


def kinds(result):
    assert result.status == "pass", result.message
    return [caveat.kind for caveat in result.caveats if caveat.kind != "size"]


def dense(example=X[:8], **more):
    return jaxcross.ModelHarness(lambda w, x: x @ w, W, [example], **more)


@pytest.mark.parametrize(
    ("name", "has_state", "cause"),
    [
        ("metric on another head", True, r"output['y'] has"),
        ("metric on other channels", False, "output[..., 64:65] has"),
        ("own metric on another head", False, "_squared_error does not read that"),
        ("cosine of an offset", False, "even with the outputs of other samples"),
        ("agreement of one logit", False, "The top-1 agreement is 0."),
    ],
)
def test_a_metric_stands_in_only_for_what_it_sees(name, has_state, cause):
    healthy, ruined = (
        check(harness(HEADS[name], is_fragile, has_state), "onnx+int8")
        for is_fragile in (False, True)
    )
    assert verdict_of(healthy) == ("YES", "")
    assert ruined.status == "mismatch"
    assert cause in ruined.message


def test_int4_needs_the_users_inputs_and_a_metric():
    def sample(rng, dims):
        return [X[rng.choice(400, 8)]]

    cosine = metrics.cosine(0.05)
    assert kinds(check(dense(metric=cosine), "onnx+int4")) == ["calibration"]
    assert kinds(check(dense(sample=sample), "onnx+int4")) == ["noise"]
    assert kinds(check(dense(sample=sample, metric=cosine), "onnx+int4")) == []


def test_data_that_is_constant_vouches_for_nothing(tmp_path):
    np.savez(tmp_path / "data.npz", np.ones_like(X))
    model = dense(metric=metrics.cosine(0.05))
    assert "samples" in kinds(check(model, "onnx+int4", inputs=str(tmp_path / "data.npz")))


def test_a_metric_that_does_not_suit_the_output_is_that_cells_no():
    result = check(dense(metric=metrics.top_k_agreement(64, 0.1)), "onnx+int8")
    assert (result.status, "Choose a smaller `k`" in result.message) == ("mismatch", True)


def test_the_order_of_the_data_does_not_matter(tmp_path):
    labels, found = (X @ W).argmax(-1), []
    model = dense(metric=metrics.top1_accuracy(0.5))
    for order in (np.argsort(labels), np.argsort(-labels)):
        np.savez(tmp_path / "data.npz", x=X[order], y=labels[order])
        found.append(check(model, "onnx+int4", inputs=str(tmp_path / "data.npz")).metric)
    assert found[0] == found[1]
    assert 0.6 < found[0].value < 1


def test_steps_in_time_keep_their_order_and_unused_labels_get_a_note(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.arange(64.0)[:, None] + X[:64] / 100, y=np.arange(64))

    def steps_are_one(outputs, inputs):
        return abs(np.diff(inputs[0][:, 0]) - 1) < 0.5

    metric = jaxcross.Metric(steps_are_one, limit=0)
    model = jaxcross.ModelHarness(lambda w, x: x.cumsum(0) @ w, W, [X[:8]], metric=metric)
    result = check(model, "onnx+fp16", inputs=str(tmp_path / "data.npz"))
    assert result.metric.value == 1
    assert "labels among the inputs are not used" in " ".join(result.notes)


def recurrent(decay, frame=X[0]):
    def step(w, hidden, frame):
        hidden = hidden @ w["loop"] + frame @ w["in"]
        return hidden, hidden

    weights = {"loop": np.linalg.qr(W)[0] * np.float32(decay), "in": W}
    entries = {"step": jaxcross.EntryPoint(step, [frame])}
    return jaxcross.StatefulHarness(weights, np.zeros(64, np.float32), entries)


def test_a_model_with_state_and_no_scenario_gets_a_long_run(monkeypatch):
    monkeypatch.setattr(long_runs, "_MOST_CALLS", 512)
    assert kinds(check(recurrent(0.5), "onnx+fp16")) == []
    drifted = check(recurrent(0.9995), "onnx+int8")
    assert (drifted.status, "In the long run" in drifted.message) == ("mismatch", True)
    tolerant = dataclasses.replace(recurrent(0.9999), metric=metrics.cosine(0.01))
    assert kinds(check(tolerant, "onnx+fp16")) == ["drift"]


def test_a_long_run_ends_where_a_cache_is_full():
    def step(w, state, frame):
        cache = state["cache"].at[state["seen"]].set(frame @ w)
        return {"cache": cache, "seen": state["seen"] + 1}, jnp.take(cache, state["seen"], 0)

    state = {"cache": np.zeros((12, 64), np.float32), "seen": np.int32(0)}
    model = jaxcross.StatefulHarness(W, state, {"step": jaxcross.EntryPoint(step, [X[0]])})
    assert kinds(check(model, "onnx+fp16")) == []


def test_a_constant_example_is_refused_unless_there_is_data(tmp_path, monkeypatch):
    monkeypatch.setattr(long_runs, "_MOST_CALLS", 8)
    columns, zeros = ["onnx+int8", "litert+int4"], np.zeros((8, 64), np.float32)
    for build in (lambda: dense(zeros), lambda: recurrent(0.5, zeros[0] + 1)):
        for result in cells(build, columns):
            assert (result.status, "are constant" in result.message) == ("convert_error", True)
    np.savez(tmp_path / "data.npz", X[:128])
    results = cells(lambda: dense(zeros), columns, inputs=str(tmp_path / "data.npz"))
    assert [result.status for result in results] == ["pass", "pass"]
    for precision in ("int8", "int4"):
        with pytest.raises(jaxcross.UsageError, match="are constant"):
            jaxcross.export(dense(zeros), tmp_path / "m.onnx", precision=precision, check=False)
