import dataclasses

import jax
import numpy as np
import pytest

from jaxcross import UnavailableError
from jaxcross.converters import tokenizer
from jaxcross.harness.models.entries import Model
from jaxcross.harness.tasks.timing import JaxSession
from jaxcross.harness.zoo.pretrained import distilgpt2, hub, minilm, resnet18, smollm2, whisper_tiny


def built(port):
    try:
        model = port.build()
    except UnavailableError as error:
        pytest.skip(str(error))
    return model, lambda *inputs: np.asarray(jax.jit(model.apply)(model.variables, *inputs))


def test_a_missing_extra_gets_the_install_command(monkeypatch):
    monkeypatch.setattr(
        tokenizer, "HUB", dataclasses.replace(tokenizer.HUB, module="not_installed")
    )
    with pytest.raises(UnavailableError, match=r"pip install '.\[pretrained\]'"):
        resnet18.build()


@pytest.mark.slow
def test_minilm_gives_the_published_similarities():
    _, embed = built(minilm)
    sentences = "The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."
    tokens = list(map(hub.load_tokenizer(minilm.REPOSITORY), sentences))
    vectors = embed(*minilm.as_inputs(tokens, 16))
    # The figures of the Sentence Transformers quick start, where PyTorch runs the model.
    published = [[1, 0.6660, 0.1046], [0.6660, 1, 0.1411], [0.1046, 0.1411, 1]]
    np.testing.assert_allclose(vectors @ vectors.T, published, atol=1e-4)


@pytest.mark.slow
def test_distilgpt2_predicts_sensible_next_tokens():
    _, predict = built(distilgpt2)
    encode = hub.load_tokenizer(distilgpt2.REPOSITORY)
    ids = encode("The President of the United States visited New York City on Monday")
    guesses = predict(np.array([ids]))[0].argmax(axis=-1)
    for word in (" States", " York"):
        assert guesses[ids.index(*encode(word)) - 1] == encode(word)[0]
    ids = encode(" plum rocket violin cactus marble" * 4)
    guesses = predict(np.array([ids]))[0].argmax(axis=-1)
    assert guesses[-6:-1].tolist() == ids[-5:]


@pytest.mark.slow
def test_resnet18_sees_what_the_portrait_shows():
    model, classify = built(resnet18)
    suit, bow_tie, military_uniform = 834, 457, 652  # Of ImageNet's 1,000 classes.
    for logits in classify(*model.inputs):
        assert set(np.argsort(-logits)[:2]) <= {suit, bow_tie, military_uniform}


def assert_as_published(port, calls, tokens, logits):
    """The figures are the likeliest token and its logit at each place, in transformers 5.27."""
    session = JaxSession(Model.of(built(port)[0]))
    found = np.vstack([y for entry, x in calls for y in session.call(entry, [x])])
    assert found.argmax(1).tolist() == tokens
    np.testing.assert_allclose(found.max(1), logits, atol=5e-4)


@pytest.mark.slow
def test_smollm2_gives_the_publishers_logits_through_its_cache():
    ids = np.array([504, 3575, 282, 4649, 314, 7042, 30, 657], np.int32)
    assert_as_published(
        smollm2,
        [("prefill", ids[:5]), *(("decode", token) for token in ids[5:, None])],
        [7042, 30, 7042, 314],
        [15.9655, 26.9806, 17.2272, 29.2214],
    )


@pytest.mark.slow
def test_whisper_gives_the_publishers_logits_through_its_cache():
    ids = np.array([*whisper_tiny.START, 440, 1002], np.int32)
    frames = whisper_tiny.voice(np.random.default_rng(0))
    assert_as_published(
        whisper_tiny,
        [("encode", frames), *(("decode", token) for token in ids[:, None])],
        [50362, 50359, 50363, 522, 50257, 307],
        [13.5395, 18.0569, 30.7963, -0.5332, -8.5958, 3.3094],
    )
