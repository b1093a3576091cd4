import dataclasses

import jax
import numpy as np
import pytest

from jaxcross import UnavailableError
from jaxcross.harness.zoo.pretrained import distilgpt2, hub, minilm, resnet18


def built(port):
    try:
        model = port.build()
    except UnavailableError as error:
        pytest.skip(str(error))
    return model, lambda *inputs: np.asarray(jax.jit(model.apply)(model.variables, *inputs))


def test_a_missing_extra_gets_the_install_command(monkeypatch):
    monkeypatch.setattr(hub, "HUB", dataclasses.replace(hub.HUB, module="not_installed"))
    with pytest.raises(UnavailableError, match=r"pip install 'jaxcross\[pretrained\]'"):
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
