"""Writes a tokenizer's files, in a form that means the same to every client.

transformers.js and LiteRT-LM follow the steps in `tokenizer.json`. onnxruntime-genai does not. It
has three fixed algorithms, and picks one by the tokenizer's class and by the steps of its decoder.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from jaxcross.converters.chat_templates import portable
from jaxcross.converters.language import LanguageProgram
from jaxcross.converters.tokenizer import (
    CONFIG_FILE,
    GENERATION_FILE,
    TOKEN_ROLES,
    TOKENIZER_FILE,
    Tokenizer,
    token_named,
)

_SPACE = "\u2581"  # What SentencePiece writes for a space.
_TO_SPACE = {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "}
_FROM_SPACE = {"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}
_FUSE, _STRIP = {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}
# transformers.js wants each of these fields, even if it is empty.
_REQUIRED: dict[str, Any] = {
    "added_tokens": [],
    **dict.fromkeys(("normalizer", "pre_tokenizer", "post_processor", "decoder")),
}
# Old files do not name the kind of their model. Each kind has a field that tells it.
_KINDS = (("merges", "BPE"), ("unk_id", "Unigram"), ("max_input_chars_per_word", "WordPiece"))


def tokenizer_files(language: LanguageProgram) -> dict[str, str]:
    """Returns the text of each file, by name. A model without a tokenizer has none."""
    if (tokenizer := language.tokenizer) is None:
        return {}
    fields = _as_sentencepiece(tokenizer)
    config = _config(tokenizer, fields, language.max_length)
    return {
        TOKENIZER_FILE: json.dumps(fields, ensure_ascii=False),
        CONFIG_FILE: json.dumps(config, indent=2, ensure_ascii=False),
        GENERATION_FILE: json.dumps({"eos_token_id": language.stop_tokens}),
    }


def check_for_genai(tokenizer: Tokenizer) -> None:
    """Raises a ValueError if none of onnxruntime-genai's algorithms is the tokenizer's."""
    fields = _as_sentencepiece(tokenizer)
    model, decoder = fields["model"], list(_steps(fields["decoder"]))
    kind, decodes = model["type"], {step["type"] for step in decoder}
    if kind not in ("BPE", "Unigram"):
        fault = f"is of the kind {kind}"
    elif kind == "Unigram" and tokenizer.chat_template:
        fault = "has a chat template, which it loads only with BPE"
    elif not decoder:
        fault = "has no decoder"
    elif "ByteLevel" not in decodes and "Metaspace" not in decodes and _TO_SPACE not in decoder:
        fault = "does not keep the spaces of a text"
    elif tokenizer.encode("A b") == tokenizer.encode("a B") != tokenizer.encode("b b"):
        fault = "puts text in lower case"
    else:
        return
    raise ValueError(
        "onnxruntime-genai reads tokenizers of byte-level BPE, of SentencePiece's BPE or Unigram, "
        f"and of single characters. This one {fault}. transformers.js and LiteRT-LM read any: "
        'export with runtime="transformers.js", or to a path that ends with .litertlm.'
    )


def _as_sentencepiece(tokenizer: Tokenizer) -> dict[str, Any]:
    """Returns the fields of an equal tokenizer, spelled as Llama's is if that can be done."""
    fields: dict[str, Any] = _REQUIRED | json.loads(tokenizer.definition)
    model, decoder = fields["model"], fields["decoder"] or {}
    model.setdefault("type", next((kind for key, kind in _KINDS if key in model), "WordLevel"))
    if _is_of_characters(tokenizer, model):
        vocabulary = {_SPACE if text == " " else text: n for text, n in model["vocab"].items()}
        unknown = model.get("unk_token") if model.get("unk_token") in vocabulary else None
        fields["model"] = {"type": "BPE", "vocab": vocabulary, "merges": [], "unk_token": unknown}
        steps = [*_steps(fields["normalizer"]), _FROM_SPACE]
        fields["normalizer"] = {"type": "Sequence", "normalizers": steps}
        fields["pre_tokenizer"] = None
        fields["decoder"] = {"type": "Sequence", "decoders": [_TO_SPACE, _FUSE]}
    elif model["type"] == "BPE" and decoder.get("type") == "Metaspace":
        prepends = decoder.get("prepend_scheme") != "never" and decoder.get(
            "add_prefix_space", True
        )
        steps = [_TO_SPACE, _FUSE, _STRIP] if prepends else [_TO_SPACE, _FUSE]
        if decoder["replacement"] == _SPACE:
            fields["decoder"] = {"type": "Sequence", "decoders": steps}
    return fields


def _is_of_characters(tokenizer: Tokenizer, model: dict[str, Any]) -> bool:
    """Whether each character is a token, the space too, and tokens are decoded side by side."""
    if not isinstance(model["vocab"], dict) or " " not in model["vocab"]:
        return False
    marks = tokenizer.special_tokens
    ids = {
        t: n for t, n in model["vocab"].items() if n not in marks and t != model.get("unk_token")
    }
    text = "".join(ids)
    if len(text) != len(ids) or _SPACE in ids:
        return False
    return tokenizer.encode(text) == [*ids.values()] and tokenizer.decode([*ids.values()]) == text


def _steps(part: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    """Yields the steps of a normalizer or a decoder."""
    if part and part["type"] == "Sequence":
        for each in part.get("normalizers") or part.get("decoders") or ():
            yield from _steps(each)
    elif part:
        yield part


def _class_of(fields: dict[str, Any]) -> str:
    """Names a class that picks onnxruntime-genai's algorithm, and means nothing to transformers.js.

    A model's own class may be unknown to the one, and may override `tokenizer.json` in the other.
    """
    if fields["model"]["type"] == "Unigram":
        return "XLMRobertaTokenizer"
    # Under any other name, onnxruntime-genai would cut a text at its digits and punctuation.
    is_sentencepiece = _TO_SPACE in _steps(fields["decoder"])
    return "GemmaTokenizer" if is_sentencepiece else "PreTrainedTokenizerFast"


def _config(tokenizer: Tokenizer, fields: dict[str, Any], max_length: int) -> dict[str, Any]:
    """The tokenizer's own settings, with those that a client cannot do without."""
    given = {
        key: token_named(tokenizer.config, key) if key in TOKEN_ROLES else value
        for key, value in tokenizer.config.items()
        if value is not None
    }
    config = {"pad_token": tokenizer.token((*tokenizer.stop_tokens, 0)[0]), **given}
    if unknown := fields["model"].get("unk_token"):
        config["unk_token"] = unknown
    if tokenizer.start is not None:
        config["bos_token"] = tokenizer.token(tokenizer.start)
    if tokenizer.chat_template:
        config["chat_template"] = portable(tokenizer.chat_template)
    return config | {
        "tokenizer_class": _class_of(fields),
        "add_bos_token": tokenizer.start is not None,
        "add_eos_token": False,
        "clean_up_tokenization_spaces": False,
        "model_max_length": max_length,
        "padding_side": "left",  # transformers.js continues each text from its last place.
    }
