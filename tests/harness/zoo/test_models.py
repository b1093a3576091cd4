import functools

import jax
import numpy as np
import pytest

from jaxcross.harness import zoo
from jaxcross.harness.catalog.entries import built_in_catalog
from jaxcross.harness.catalog.selection import select_rows
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.zoo import linen
from jaxcross.harness.zoo.linen import lm1b, seq2seq_lstm
from tests.harness.zoo.helpers import outputs_of_two_trials, quick_jit

EXAMPLES = {example.name.partition("/")[2]: example for example in zoo.EXAMPLES if example.default}
CONTRADICTORY = {"flax/bilstm_[(b _) (_)]", "flax/bilstm_[(_ _) (b)]"}


@functools.cache
def built(name):
    return FlatModel.of(EXAMPLES[name].build())


@functools.cache
def outputs(name):
    return outputs_of_two_trials(built(name))


@pytest.fixture(scope="module", autouse=True)
def _free_the_models():
    yield
    built.cache_clear()


def test_the_rows_have_the_names_that_scripts_use():
    batch = "[(b ...)]"
    variants = {
        "actor_critic": [batch, "[(_ 4*b 4*b _)]"],
        "bilstm": ["[(b _) (_)]", "[(_ _) (b)]", "[(b t) (b)]"],
        "cnn": [batch, "[(_ b b _)]"],
        "gnn": [],
        "gnn_conv": [],
        "resnet50": [batch, "[(_ 4*b 4*b _)]"],
        "seq2seq_lstm": ["[(b _ _) (b _ _)]", "[(_ b _) (_ _ _)]", "[(_ _ _) (_ b _)]"],
        "lm1b": ["[(b _)]"],
        "nlp_seq": ["[(b _)]"],
        "wmt": ["[(b _) (b _)]", "[(_ b) (_ b)]"],
        "vae": [batch, "[(_ b b _)]"],
    }
    expected = [f"flax/{name}" for name in variants]
    expected += [f"flax/{name}_{spec}" for name, specs in variants.items() for spec in specs]
    assert len(expected) == 29
    assert sorted(row.name for e in linen.EXAMPLES for row in e.rows()) == sorted(expected)


def test_the_rows_that_cannot_be_traced_run_only_when_selected():
    catalog = built_in_catalog(versions=False)
    default = select_rows(catalog, None)
    assert set(select_rows(catalog, ["flax/*"])) - set(default) == CONTRADICTORY
    assert list(catalog.sources[0].rows) == default


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_variant_traces(name):
    model = built(name)
    for row in EXAMPLES[name].rows()[1:]:
        program = model.program(row)
        if row.name in CONTRADICTORY:
            with pytest.raises((TypeError, ValueError), match=r"[Ii]ncompatible shapes"):
                jax.eval_shape(program.fn, *program.input_specs)
        else:
            assert jax.eval_shape(program.fn, *program.input_specs)


@pytest.mark.parametrize("name", EXAMPLES)
def test_outputs_are_well_scaled_and_follow_the_inputs(name):
    for first, second in outputs(name):
        scale = np.abs(first).max()
        assert 0.01 < scale < 100
        assert np.abs(first - second).max() > 0.01 * scale


@pytest.mark.parametrize("name", EXAMPLES)
def test_no_weight_is_left_at_zero_or_one(name):
    for weight in map(np.asarray, built(name).weights):
        assert np.isin(weight, (0, 1)).mean() < 0.001


def test_resnet50_has_the_published_number_of_parameters():
    params = built("resnet50").harness.variables["params"]
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == 25_557_032


@pytest.mark.quick
def test_decoding_with_the_cache_equals_reading_all_tokens_at_once():
    model = built("lm1b").harness
    ((cached, _),) = outputs("lm1b")
    at_once = quick_jit(lm1b.NextWords().apply)(model.variables, *model.inputs)
    np.testing.assert_allclose(cached, at_once, atol=1e-5)


@pytest.mark.quick
def test_the_seq2seq_decoder_draws_its_tokens():
    model = built("seq2seq_lstm").harness
    first = dict(zip(("logits", "tokens"), (y for y, _ in outputs("seq2seq_lstm")), strict=True))
    second = quick_jit(seq2seq_lstm.Seq2Seq(seed=1).apply)(model.variables, *model.inputs)
    np.testing.assert_array_equal(first["logits"][:, 0], second["logits"][:, 0])
    assert (first["tokens"] != second["tokens"]).any()
    assert (first["logits"][:, 1:] != second["logits"][:, 1:]).any()
