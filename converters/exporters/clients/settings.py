"""The JSON files beside an ONNX graph, which onnxruntime-genai and transformers.js read."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from jaxcross.converters.language import LanguageProgram
from jaxcross.converters.tokenizer import TOKEN_ROLES, Tokenizer, token_named
from jaxcross.converters.tokenizer_files import tokenizer_files

# To both clients this means only a decoder with one graph. The graph has the architecture.
_MODEL_TYPE = "llama"


def cache_shape(language: LanguageProgram) -> tuple[int, int]:
    """The heads and the depth of every layer's cache. The clients allow one shape for all."""
    return max(slot.heads for slot in language.slots), max(slot.depth for slot in language.slots)


def write_settings(
    language: LanguageProgram, folder: Path, model_file: str, in_place: bool, has_data: bool
) -> None:
    """Writes the tokenizer and the settings of both clients.

    Args:
        in_place: Whether the graph can update a cache that is allocated once.
        has_data: Whether the weights are in a file of their own.
    """
    assert language.tokenizer
    tokenizer, (heads, depth) = language.tokenizer, cache_shape(language)
    sizes = {
        "num_hidden_layers": len(language.slots) // 2,
        "num_attention_heads": heads,
        "num_key_value_heads": heads,
        "hidden_size": heads * depth,
    }
    files = {
        "config.json": {
            "model_type": _MODEL_TYPE,
            "vocab_size": language.vocabulary,
            "max_position_embeddings": language.max_length,
            "head_dim": depth,
            **sizes,
            # The graph's precision is its own. This only keeps a suffix off the file's name.
            "transformers.js_config": {"dtype": "fp32", "use_external_data_format": has_data},
        },
        "genai_config.json": {
            "model": {
                "type": _MODEL_TYPE,
                "vocab_size": language.vocabulary,
                "context_length": language.max_length,
                **_special_ids(tokenizer, language),
                "decoder": {"filename": model_file, "head_size": depth, **sizes},
            },
            "search": {"max_length": language.max_length, "past_present_share_buffer": in_place},
        },
    }
    texts = {name: json.dumps(fields, indent=2) for name, fields in files.items()}
    for name, text in (texts | tokenizer_files(language)).items():
        (folder / name).write_text(text, "utf-8")


def _special_ids(tokenizer: Tokenizer, language: LanguageProgram) -> dict[str, Any]:
    """Returns the ids of the start, stop and padding tokens.

    onnxruntime-genai masks the padding id wherever it stands, so it must be one that no prompt has.
    """
    template = tokenizer.chat_template
    named = [token_named(tokenizer.config, role) for role in TOKEN_ROLES if role in template]
    spare = (
        number
        for number, text in tokenizer.special_tokens.items()
        if number not in (tokenizer.start, *language.stop_tokens)
        and text not in (tokenizer.unknown, *named)
        and text not in template
    )
    start = {} if tokenizer.start is None else {"bos_token_id": tokenizer.start}
    pad = next(spare, language.vocabulary)
    return {**start, "eos_token_id": list(language.stop_tokens), "pad_token_id": pad}
