"""Tokenizers and chat templates as people have them, and the files that are written of them."""

import dataclasses
import json
import string

import jinja2
import pytest

import jaxcross
from jaxcross.converters import chat_templates
from jaxcross.converters.exporters.clients import settings
from jaxcross.converters.language import LanguageProgram
from jaxcross.converters.registry import new_converter
from jaxcross.converters.tokenizer import Tokenizer
from jaxcross.converters.tokenizer_files import check_for_genai, tokenizer_files
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.example import Row
from jaxcross.harness.tasks.chats import Chats
from tests.harness.language import twins

pytest.importorskip("tokenizers")

# Each tag has a line of its own, which transformers does not print.
TEMPLATE = """{% for m in messages %}
  {# A turn. #}
  {% if m['role'] == 'user' %}
{{ m['role'] + eos_token }}
  {% else %}{% generation %}{{ raise_exception('no') }}{% endgeneration %}{% endif %}
{% endfor %}
"""
LETTERS = [*(x for x in string.ascii_lowercase if x not in "jqxz"), "\n", ","]
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
EACH = {"type": "Split", "pattern": {"Regex": r"[\s\S]"}, "behavior": "Isolated", "invert": False}
ENDED = {"type": "BertProcessing", "sep": ["</s>", 1], "cls": ["<s>", 0]}


def ids(*more):
    return {token: n for n, token in enumerate(["<s>", "</s>", *LETTERS, *more])}


def words(kind, *more, **fields):
    return {"type": kind, "vocab": ids(*more), "unk_token": "</s>", **fields}


SENTENCEPIECE = {
    "model": {"type": "BPE", "vocab": ids("▁", "s,"), "merges": ["s ,"]},
    "pre_tokenizer": METASPACE,
    "decoder": METASPACE,
}
READ_BY_ALL = {
    "sentencepiece": SENTENCEPIECE | {"post_processor": ENDED},
    "unigram": SENTENCEPIECE
    | {"model": {"type": "Unigram", "unk_id": 1, "vocab": [[x, -1.0] for x in ids("▁", "▁the")]}},
    "characters": {
        "model": words("WordLevel", " "),
        "pre_tokenizer": EACH,
        "decoder": {"type": "Fuse"},
    },
}
NOT_BY_GENAI = {
    "kind WordLevel": {"model": words("WordLevel", "the"), "pre_tokenizer": {"type": "Whitespace"}},
    "chat template": dict(READ_BY_ALL["unigram"]),
    "no decoder": SENTENCEPIECE | {"decoder": None},
    "spaces": SENTENCEPIECE | {"decoder": {"type": "BPEDecoder", "suffix": "</w>"}},
    "lower case": SENTENCEPIECE | {"normalizer": {"type": "Lowercase"}},
}


def saved(fields, folder, template=None):
    """Reads a tokenizer from files that were saved on Windows."""
    template = template or ("" if fields is READ_BY_ALL["unigram"] else TEMPLATE)
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": n, "content": x, "special": True, **flags} for n, x in enumerate(["<s>", "</s>"])
    ]
    config = {"eos_token": "</s>", "tokenizer_class": "BloomTokenizerFast"}
    for name, text in {
        "tokenizer.json": json.dumps({"version": "1.0", "added_tokens": added, **fields}, indent=1),
        "tokenizer_config.json": json.dumps(config),
        "chat_template.jinja": template,
    }.items():
        (folder / name).write_text(text, "utf-8-sig", newline="\r\n")
    return Tokenizer.find(folder)


@pytest.mark.parametrize("kind", READ_BY_ALL)
def test_the_written_files_tokenise_as_the_given_ones(kind, tmp_path):
    given = saved(READ_BY_ALL[kind], tmp_path)
    check_for_genai(given)
    for name, text in tokenizer_files(LanguageProgram(print, [], [], 8, 29, given)).items():
        (tmp_path / name).write_text(text, "utf-8")
    written = Tokenizer.find(tmp_path)
    for text in ("the  cats, and\n dogs ", " a"):
        assert written.encode(text) == given.encode(text)
        assert written.decode(given.encode(text)) == given.decode(given.encode(text))
    assert (written.start, written.stop_tokens) == (0 if kind == "sentencepiece" else None, (1,))


def test_no_token_is_put_after_a_prompt(tmp_path):
    fields = json.loads(saved(READ_BY_ALL["sentencepiece"], tmp_path).definition)
    steps = [next(iter(step.values()))["id"] for step in fields["post_processor"]["single"]]
    assert steps == ["<s>", "A"]


@pytest.mark.parametrize("trims", [True, False])
def test_a_written_template_prints_the_same_with_or_without_trimming(trims):
    given = chat_templates.standard(TEMPLATE + "{% raw %}{{ }}{% endraw %}\n\n.")
    jinja = jinja2.Environment(trim_blocks=trims, lstrip_blocks=trims)
    found = jinja.from_string(chat_templates.portable(given))
    own = chat_templates.render(given, "", {"eos_token": "!"})
    assert found.render(messages=[{"role": "user"}], eos_token="!") == own == "user!\n{{ }}\n."
    assert chat_templates.portable("a {{ b }}") == "a {{ b }}"


def test_a_broken_template_is_named(tmp_path):
    with pytest.raises(ValueError, match="chat template is not Jinja, in line 2"):
        saved(SENTENCEPIECE, tmp_path, "\n{% endfor %}")


@pytest.mark.parametrize("fault", NOT_BY_GENAI)
def test_what_genai_cannot_read_is_refused_before_the_model_is_traced(fault, tmp_path):
    model = jaxcross.LanguageModel(print, {}, saved(NOT_BY_GENAI[fault], tmp_path))
    with pytest.raises(jaxcross.UsageError, match=f"{fault}.*transformers.js"):
        jaxcross.export(model, path=tmp_path / "chat", format="onnx")


@pytest.mark.slow
@pytest.mark.parametrize("column", ["onnx@genai", "onnx@transformers.js", "litert@litert-lm"])
def test_each_client_reads_each_kind(column, tmp_path):
    program = Model.of(twins.model(twins.smallest, 96, 1)).program(Row("m", "m"))
    kinds = READ_BY_ALL | ({} if "genai" in column else NOT_BY_GENAI)
    for number, fields in enumerate(kinds.values()):
        (folder := tmp_path / str(number)).mkdir()
        language = dataclasses.replace(program.language, tokenizer=saved(fields, tmp_path))
        converter = new_converter(column)
        converter.convert(dataclasses.replace(program, language=language), folder)
        caveats = Chats(converter.load(folder), language, language.tokenizer, 0.003, 0).check()
        assert not [each for each in caveats if each.kind != "runtime"]
        converter.close()


def test_no_token_that_a_prompt_can_hold_is_taken_for_padding():
    texts = ["<eos>", "<unk>", "<sep>", "<turn>", "<spare>", "a"]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    vocabulary = {text: n for n, text in enumerate(texts)}
    fields = {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": text, "special": True, **flags} for n, text in enumerate(texts[:5])
        ],
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "unk_token": "<unk>"},
    }
    template = "<turn>{{ messages[0].content + pad_token }}"
    tokenizer = Tokenizer(json.dumps(fields), {"pad_token": "<sep>"}, (0,), template)
    language = LanguageProgram(print, (), (), 8, len(texts), tokenizer)
    assert settings._special_ids(tokenizer, language)["pad_token_id"] == texts.index("<spare>")
