"""A language model's runs, its files, and the text on which lossy files are judged."""

import itertools
import json
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

import jaxcross
from jaxcross.harness.api.data import location_of
from jaxcross.harness.models.decoder.forward import Forward
from jaxcross.harness.models.decoder.graph import NotDerivableError
from jaxcross.harness.models.decoder.language import DerivedModel
from jaxcross.harness.models.decoder.limits import default_metric
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.example import Row
from jaxcross.harness.models.runs.recording import Recorder
from jaxcross.harness.models.runs.script_choice import script_for
from jaxcross.harness.models.runs.texts import generated_passages, read_passages
from jaxcross.harness.models.scoring import Scorer
from jaxcross.harness.models.trials import Batch, Purpose
from jaxcross.harness.tasks.conversion import replay
from jaxcross.harness.tasks.lossy_verdict import lossy_result
from jaxcross.harness.tasks.outlining import outlines_of
from jaxcross.harness.verdicts.replays import Replayed
from jaxcross.reports.results import CellResult, Status
from tests.converters.programs import started
from tests.harness.language import twins
from tests.harness.models.recorded import reference_of, script_of

pytestmark = pytest.mark.usefixtures("quick_compiles")
LETTERS = "abcdefghijklmnopqrstuvwxyz \n"


def tokenizer_of(letters, folder):
    vocabulary = {letter: number for number, letter in enumerate(letters)}
    model = {"type": "BPE", "vocab": vocabulary, "merges": []}
    (folder / "tokenizer.json").write_text(json.dumps({"version": "1.0", "model": model}))
    return folder


@pytest.fixture(scope="module")
def script():
    return script_of(twins.model(twins.smallest, 7, layers=1))


@pytest.fixture(scope="module")
def trials(script):
    return reference_of(script).trials


@pytest.mark.parametrize(
    "column", ["onnx", "litert", pytest.param("onnx@openvino", marks=pytest.mark.slow)]
)
def test_a_file_gives_the_users_logits_and_raises_past_the_limit(script, trials, column, tmp_path):
    converter, longest = started(column), trials.runs[-1]
    converter.convert_stateful(script.recorder.program, tmp_path)
    session = converter.load_stateful(tmp_path)
    assert not Replayed(trials, [replay(session, run) for run in trials.runs]).verdict().fault
    text = np.concatenate([step.inputs[0] for step in longest.steps])
    own = script.model.given.apply(script.model.given.variables, text[None])
    np.testing.assert_allclose(longest.steps[-1].outputs[0], own[0, -1], atol=1e-5)
    for entry in ("decode", "prefill"):
        with pytest.raises(ValueError, match="8 tokens, more than the model's max_length of 7"):
            session.call(entry, [text[:1]])
        if "@" not in column:  # There the file itself raises too, for a caller with no loader.
            with pytest.raises(RuntimeError, match=r"max_length of 7|out of bounds"):
                session.step(entry, [text[:1]])
    session.set_state(trials.runs[-1].single_call(1).initial)
    with pytest.raises(ValueError, match="max_length of 7"):
        session.call("prefill", [text])


def test_a_lossy_file_must_keep_the_distribution_as_well_as_the_first_choice(script, trials):
    runs = list(script.further(Purpose.VERDICT, trials.runs[0], set()))
    scorer = Scorer(script.model, default_metric("int8"))

    def judged(change):
        found = [
            replace(run, steps=[replace(s, outputs=[change(s.outputs[0])]) for s in run.steps])
            for run in runs
        ]
        replayed = Replayed(replace(trials, runs=runs, state=()), found)
        cell = CellResult("m", "onnx+int8", Status.PASS, "")
        return lossy_result(cell, started("onnx+int8"), replayed, len(runs), scorer)

    good, flat = judged(lambda y: y * 1.01), judged(lambda y: y * 0.3)
    assert (good.status, good.caveats) == (Status.PASS, ())
    assert good.metric.samples == good.metric.also.samples >= 256
    assert (flat.status, flat.metric.value) == (Status.MISMATCH, 1)
    assert "KL divergence" in flat.message


def test_one_passage_of_the_users_text_is_judged_at_the_last_positions():
    texts = np.random.default_rng(0).integers(twins.VOCABULARY, size=(8, 1, 6), dtype=np.int32)
    model = Model.of(twins.model(twins.smallest, 600, layers=1))
    program, given = model.program(Row("m", "m")), [Batch([*x, *model.state]) for x in texts]
    outlines = outlines_of(model, program, 0, 1, {"prefill": given}, {})
    script = script_for(Recorder(model, program, outlines, print), 0, 1)
    late, usual = (
        np.concatenate([step.inputs[0] for step in run.steps])
        for run in itertools.islice(script.further(Purpose.VERDICT, None, set()), 2)
    )
    assert (len(late), len(usual)) == (600, 6)
    calibration = [run.steps[0].inputs[0].tolist() for run in script.calibration()]
    assert late[-6:].tolist() in texts[:, 0].tolist()
    assert calibration
    assert late[-6:-1].tolist() not in calibration


def test_with_only_lossy_columns_the_late_passage_checks_the_decoder():
    def scaled_if_long(w, tokens):
        return twins.smallest(w, tokens) * (1 if tokens.shape[1] < 30 else 2)

    model = Model.of(twins.model(twins.smallest, 30, layers=1))
    program = model.program(Row("m", "m"))
    outlines = outlines_of(model, program, 0, 1, {}, {})
    script = script_for(Recorder(model, program, outlines, print, lossy_only=True), 0, 1)
    assert [sum(len(s.inputs[0]) for s in run.steps) for run in script.trials()] == [13, 13]
    assert next(script.further(Purpose.VERDICT, None, set()))
    model.language.forward.logits = Forward(twins.model(scaled_if_long, 30, layers=1)).logits
    with pytest.raises(NotDerivableError, match="position 0"):
        next(script.further(Purpose.VERDICT, None, set()))


def test_a_model_that_repeats_itself_is_still_judged_on_many_tokens():
    echo = twins.model(lambda w, tokens: 50 * jnp.eye(twins.VOCABULARY)[tokens], 40, layers=1)
    assert min(len(set(text)) for text in generated_passages(DerivedModel.of(echo), 3)) >= 10


def test_text_reads_the_same_from_a_list_and_from_a_file_as_windows_saves_it(tmp_path):
    language = DerivedModel.of(
        twins.model(twins.smallest, 8, 1, tokenizer=tokenizer_of(LETTERS, tmp_path))
    )
    lines = ["the quick brown fox\n", "jumps over the lazy dog\n"] * 2
    with location_of(lines, "data") as location:
        passages = read_passages(language, location)
    for encoding in ("utf-8-sig", "utf-16"):
        (file := tmp_path / "text.txt").write_text("".join(lines), encoding, newline="\r\n")
        np.testing.assert_array_equal(passages, read_passages(language, str(file)))
    file.write_text("café", "latin-1")
    with pytest.raises(jaxcross.UsageError, match=r"text\.txt:1: not UTF-8"):
        read_passages(language, str(file))
    assert {"".join(LETTERS[n] for n in each) for each in passages} >= {"the quic", "k brown "}
    for data, words in ((["hi"], "too few"), (np.arange(99), "ids from 0 to 28")):
        with pytest.raises(jaxcross.UsageError, match=words), location_of(data, "data") as location:
            read_passages(language, location)


def test_a_tokenizer_that_is_missing_or_too_large_is_explained(tmp_path):
    with pytest.raises(jaxcross.UsageError, match="no tokenizer file"):
        twins.model(twins.smallest, tokenizer=tmp_path / "tokenizer.json")
    model = twins.model(twins.smallest, 8, 1, tokenizer=tokenizer_of(LETTERS + "0123", tmp_path))
    with pytest.raises(jaxcross.UsageError, match="vocabulary of 32 tokens is larger"):
        DerivedModel.of(model)
