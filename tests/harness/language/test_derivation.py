"""A decoder is derived from each way to write a causal model, and from no other model."""

import jax
import numpy as np
import pytest

import jaxcross
from jaxcross.converters.exporters.onnx import target
from jaxcross.converters.passes.pipeline import compile_jaxpr
from jaxcross.harness.models.decoder.checking import Checker, conversations
from jaxcross.harness.models.decoder.language import DerivedModel
from jaxcross.harness.models.entries import Model
from tests.harness.language import twins

pytestmark = pytest.mark.usefixtures("quick_compiles")
QUICK = ("gemma", "relative")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in twins.CAUSAL]
)
def test_a_cached_step_gives_the_logits_of_the_whole_text(name):
    language = DerivedModel.of(twins.model(twins.CAUSAL[name], 12, layers=1 + (name == "scanned")))
    text, weights = language.drawn(np.random.default_rng(0), 12), language.forward.weights
    extend = jax.jit(language.extend)
    state, first = extend(weights, language.empty_state(2, 12), np.stack([text[:6], text[6:]]))
    _, second = extend(weights, state, np.stack([text[6:], text[:6]]))
    found = np.concatenate([first[0], second[0]])
    np.testing.assert_allclose(found, language.reference(text), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gemma", "relative"])
def test_a_padded_batch_with_more_tokens_than_the_trace_gives_the_logits_of_each_text(name):
    language = DerivedModel.of(twins.model(twins.CAUSAL[name], 9))
    assert language.marks == [0]
    Checker(language).check_batch(language.drawn(np.random.default_rng(0), 45).reshape(5, 9))


@pytest.mark.parametrize("name", twins.REFUSED)
def test_any_other_model_is_refused_with_its_line_even_unchecked(name, tmp_path):
    apply, words = twins.REFUSED[name]
    with pytest.raises(jaxcross.UsageError, match=f"{words}.*StatefulHarness"):
        jaxcross.export(twins.model(apply, 16, 1), path=tmp_path / "m.tflite", check=False)
    assert not [*tmp_path.iterdir()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda y: y * y.shape[1] ** -0.5, "`mul` at .*test_derivation.py:.* length of the whole"),
        (lambda y: y.sort(1), "`sort` at .*test_derivation.py:.* mixes positions"),
    ],
)
def test_a_fault_that_only_the_numbers_show_is_traced_to_its_line(change, words):
    model = twins.model(lambda w, tokens: change(twins.smallest(w, tokens)), 16, layers=1)
    with pytest.raises(jaxcross.UsageError, match=words):
        Checker(DerivedModel.of(model)).check()


def test_grouped_keys_are_cached_once_and_attention_to_them_is_fused():
    model, names = Model.of(twins.model(twins.CAUSAL["llama"], layers=1)), set()
    assert [x.shape for x in model.state] == [(1, twins.LENGTH, 2, twins.DEPTH)] * 2 + [()]
    decode = model.entries["decode"]
    traced = jax.make_jaxpr(lambda *xs: decode.apply(model.weights, *xs))(*decode.inputs)
    pipeline = target.with_state(target.pipeline(18))
    compile_jaxpr(traced, pipeline, lambda _, block: names.update(x.op.name for x in block.walk()))
    assert {"cached_attention", "rotary"} <= names


@pytest.mark.parametrize("max_length", [2, 3, 7, 8, 13, 129, 2048, 5000])
def test_conversations_start_from_one_token_and_end_at_the_limit(max_length):
    *short, long = conversations(max_length, 2)
    assert short[0][0] == 1
    assert max(map(sum, short)) <= sum(long) == max_length
    assert len({*long, *short[0], *short[1]}) <= 3


@pytest.mark.parametrize(
    ("apply", "max_length", "words"),
    [
        (lambda w, tokens: {"logits": twins.Twin()(w, tokens)}, 8, "must return one array"),
        (lambda w, tokens: twins.Twin()(w, tokens)[:, -1], 8, "must return one array"),
        (twins.CAUSAL["fixed length"], 99, "give that as `max_length`"),
        (twins.Twin(), 1, "2 or more"),
    ],
)
def test_a_wrong_function_or_length_is_explained(apply, max_length, words):
    with pytest.raises(jaxcross.UsageError, match=words):
        DerivedModel.of(twins.model(apply, max_length, layers=1))
