"""What the clients of a language model load. The slow tests install the clients and run them."""

import json
import os
import string
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import onnx
import onnxruntime
import pytest

import jaxcross
from jaxcross.converters import tokenizer_files
from jaxcross.converters.exporters.clients import bundle, settings
from jaxcross.converters.registry import new_converter
from jaxcross.converters.tokenizer import Tokenizer
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.example import Example
from jaxcross.harness.tasks import chats
from tests.harness.language import twins

pytest.importorskip("tokenizers")

SPECIAL = ["<pad>", "<eos>", "<bos>"]
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ 'say ' + m['role'] + eos_token }}{% endfor %}"


def write_tokenizer(folder, encoding="utf-8"):
    """A tokenizer of letters, in the manner of SentencePiece, that starts each text with <bos>."""
    tokens = [*SPECIAL, "▁", *string.ascii_lowercase.replace("q", "")]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    text, start = ({"Sequence": {"id": "A", "type_id": 0}}, {"id": "<bos>", "type_id": 0})
    fields = {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": token, "special": True, **flags} for n, token in enumerate(SPECIAL)
        ],
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "pre_tokenizer": None,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": start}, text],
            "pair": [text, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"<bos>": {"id": "<bos>", "ids": [2], "tokens": ["<bos>"]}},
        },
        "decoder": {
            "type": "Sequence",
            "decoders": [
                {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
                {"type": "Fuse"},
            ],
        },
        "model": {"type": "BPE", "vocab": {t: n for n, t in enumerate(tokens)}, "merges": []},
    }
    config = {"bos_token": "<bos>", "eos_token": {"content": "<eos>"}, "chat_template": TEMPLATE}
    (folder / "tokenizer.json").write_text(json.dumps(fields, ensure_ascii=False), encoding)
    (folder / "tokenizer_config.json").write_text(json.dumps(config), encoding)
    return folder


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return Tokenizer.find(write_tokenizer(tmp_path_factory.mktemp("tokenizer")))


def llama(tokenizer, max_length=32):
    """Grouped heads of depth 8, which GroupQueryAttention takes."""
    rng = np.random.default_rng(0)
    shapes = {"words": (twins.VOCABULARY, 64), "q": (64, 32), "kv": (64, 32), "out": (32, 64)}
    weights = {name: rng.normal(size=shape).astype("f") / 6 for name, shape in shapes.items()}

    def apply(w, tokens):
        x = jax.numpy.asarray(w["words"])[tokens]
        q, kv = ((twins.norm(x) @ w[n]).reshape(*tokens.shape, 4, 8) for n in ("q", "kv"))
        y = jax.nn.dot_product_attention(q, kv[:, :, :2], kv[:, :, 2:], is_causal=True)
        return twins.norm(x + 3 * y.reshape(*tokens.shape, 32) @ w["out"]) @ w["words"].T

    return jaxcross.LanguageModel(apply, weights, tokenizer, max_length)


def test_a_tokenizer_reads_the_same_with_a_byte_order_mark(tokenizer, tmp_path):
    assert Tokenizer.find(f" {write_tokenizer(tmp_path, 'utf-8-sig')} ") == tokenizer
    found = tokenizer.start, tokenizer.stop_tokens, tokenizer.size, tokenizer.encode("a b")
    assert found == (2, (1,), twins.VOCABULARY, [4, 3, 5])


@pytest.mark.parametrize(
    ("text", "words"), [(None, "no tokenizer file"), ("{", "JSON"), ("{}", "is not a tokenizer")]
)
def test_a_bad_tokenizer_file_is_named(text, words, tmp_path):
    if text:
        (tmp_path / "tokenizer.json").write_text(text)
    with pytest.raises(ValueError, match=words):
        Tokenizer.find(tmp_path / "tokenizer.json")


def test_a_client_needs_a_language_model_with_a_tokenizer(tmp_path):
    with pytest.raises(UsageError, match="needs a tokenizer"):
        jaxcross.export(llama(None), path=tmp_path / "chat", format="onnx")
    with pytest.raises(ValueError, match=r"for a jaxcross\.LanguageModel"):
        jaxcross.export(jax.nn.relu, [np.ones(2, "f")], tmp_path / "a.litertlm", check=False)


def assert_takes_padded_batches(model, folder):
    """Runs two turns of two texts, one padded on the left and the other on the right."""
    graph = onnxruntime.InferenceSession(folder / "onnx/model.onnx")
    tokens = np.random.default_rng(0).integers(3, twins.VOCABULARY, (2, model.max_length + 1))
    mask = np.ones_like(tokens)
    mask[0, :2] = mask[1, 6:9] = 0
    names = [x.name for x in graph.get_inputs()]
    past = [np.zeros((2, x.shape[1], 0, x.shape[3]), "f") for x in graph.get_inputs()[2:]]

    def call(start, end):
        return graph.run(None, dict(zip(names, [tokens[:, start:end], mask[:, :end], *past])))  # noqa: B905

    found = []
    for start, end in [(0, 9), *((n, n + 1) for n in range(9, model.max_length))]:
        logits, *past = call(start, end)
        found.append(logits)
    for text, real, logits in zip(tokens[:, :-1], mask[:, :-1] == 1, np.hstack(found), strict=True):
        own = jax.jit(model.apply)(model.variables, text[real][None])[0]
        np.testing.assert_allclose(logits[real], own, atol=2e-4)
    with pytest.raises(Exception, match=f"at most {model.max_length} tokens"):
        call(model.max_length, model.max_length + 1)


@pytest.mark.parametrize("in_place", [True, False])
def test_the_folder_has_one_graph_for_padded_batches(in_place, tokenizer, tmp_path):
    soft_capped = twins.model(twins.CAUSAL["gemma"], layers=1, tokenizer=tokenizer)
    model = llama(tokenizer) if in_place else soft_capped
    cell = jaxcross.export(model, path=tmp_path, format="onnx", check=False, all_logits=True)
    assert cell.converter == "onnx@genai"
    assert_takes_padded_batches(model, tmp_path)
    config = json.loads((tmp_path / "genai_config.json").read_text())
    kinds = {node.op_type for node in onnx.load(tmp_path / "onnx/model.onnx").graph.node}
    assert config["search"]["past_present_share_buffer"] == in_place
    assert ("GroupQueryAttention" in kinds) == in_place
    assert (config["model"]["eos_token_id"], config["model"]["pad_token_id"]) == ([1], 0)
    assert Tokenizer.find(tmp_path).chat_template == TEMPLATE


def test_a_model_with_no_attention_gets_the_one_layer_that_clients_need(tokenizer, tmp_path):
    table = np.random.default_rng(0).normal(size=(twins.VOCABULARY,) * 2).astype("f")
    model = jaxcross.LanguageModel(
        lambda w, tokens: jax.numpy.take(w, tokens, 0), table, tokenizer, 12
    )
    jaxcross.export(model, path=tmp_path, format="onnx", check=False, all_logits=True)
    assert_takes_padded_batches(model, tmp_path)


CLIENTS = ("onnx@genai", "onnx@transformers.js", "litert@litert-lm")


@pytest.mark.slow
def test_each_client_passes(tokenizer):
    lossy = ["onnx+int4@genai", "onnx+int8@transformers.js", "litert+int4@litert-lm"]
    results = jaxcross.check(llama(tokenizer, 160), converters=[*CLIENTS, *lossy], jobs=1)
    assert [(cell.status, cell.message) for cell in results] == [("pass", "")] * 6
    assert not [cell.caveats for cell in results if cell.converter in CLIENTS and cell.caveats]


def no_start_token(monkeypatch):
    usual = bundle._metadata
    bare = SimpleNamespace(
        start=None, config={"eos_token": "<eos>", "bos_token": "<bos>"}, chat_template=TEMPLATE
    )
    monkeypatch.setattr(bundle, "_metadata", lambda _, language: usual(bare, language))


def a_letter_as_padding(monkeypatch):
    usual = settings._special_ids
    monkeypatch.setattr(settings, "_special_ids", lambda *x: usual(*x) | {"pad_token_id": 8})


def other_template(monkeypatch):
    monkeypatch.setattr(tokenizer_files, "portable", lambda template: "x")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "plant", "words"),
    [
        (CLIENTS[0], a_letter_as_padding, "in a padded batch"),
        (CLIENTS[1], other_template, "the chat template"),
        (CLIENTS[2], no_start_token, "the ids of"),
    ],
)
def test_a_wrong_setting_is_found(column, plant, words, tokenizer, tmp_path, monkeypatch):
    (row,) = Example("model", "", []).rows()
    program, converter = Model.of(llama(tokenizer)).program(row), new_converter(column)
    plant(monkeypatch)
    converter.convert(program, tmp_path)
    client = converter.load(tmp_path)
    with pytest.raises(chats.DisagreementError, match=words):
        list(chats.Chats(client, program.language, tokenizer, tie=0.003, error=0).check())
    with pytest.raises(RuntimeError):  # Past `max_length`.
        client.reply("a" * 40, 1, False) if "litert" in column else client.generate(["a" * 40], 1)
    converter.close()


HARNESS = """
import jax, jaxcross
from tests.harness.language import twins

def calling_back(w, tokens):
    words = jax.pure_callback(abs, jax.ShapeDtypeStruct(w["words"].shape, "f"), w["words"])
    return twins.smallest({"words": words}, tokens)

for name, apply in ("good", twins.smallest), ("bad", calling_back):
    jaxcross.example(name)(lambda apply=apply: twins.model(apply, 16, 1, tokenizer="."))
"""


def run_command(folder, *words):
    (write_tokenizer(folder) / "models.py").write_text(HARNESS)
    flags = "--harness_file=models.py", "--jobs=1"
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    command = [sys.executable, "-m", "jaxcross", *words, *flags]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    return " ".join((done.stdout + done.stderr).split())  # Lines are wrapped to the terminal.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "format", "file"),
    [("chat", "onnx", "genai_config.json"), ("m.onnx", None, "decode.onnx")],
)
def test_the_command_line_writes_what_python_does(path, format, file, tokenizer, tmp_path):
    flags = ["--examples=good", "--nocheck", *([f"--format={format}"] if format else [])]
    assert "Wrote good" in run_command(tmp_path, "export", f"cli/{path}", *flags)
    model = twins.model(twins.smallest, 16, 1, tokenizer=tokenizer)
    jaxcross.export(model, path=tmp_path / "api" / path, format=format, check=False)
    cli, api = ({x.name for x in (tmp_path / way / path).iterdir()} for way in ("cli", "api"))
    assert cli == api > {file}


@pytest.mark.slow
def test_explain_finds_the_line_that_a_client_cannot_take(tmp_path):
    said = run_command(tmp_path, "explain", "--examples=bad", "--converters=onnx@genai")
    assert "the search ran in onnx. pure_callback at models.py:6, on its own" in said


@pytest.mark.slow
def test_a_package_for_a_client_is_refused_before_any_check(tmp_path):
    said = run_command(tmp_path, "package", "--converters=onnx,litert+int4@litert-lm")
    assert "choose the column litert+int4" in said
    assert "Checking" not in said
