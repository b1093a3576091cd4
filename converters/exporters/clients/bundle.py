"""A language model as a `.litertlm` bundle, with the signatures that LiteRT-LM calls."""

from __future__ import annotations

import functools
import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.exporters.format import FileContents
from jaxcross.converters.exporters.litert.write import write_signatures
from jaxcross.converters.jax_compat import spec
from jaxcross.converters.language import CacheSlot, KeyValueCache, LanguageProgram
from jaxcross.converters.signature import Names
from jaxcross.converters.stateful import StatefulProgram
from jaxcross.converters.tokenizer import TOKEN_ROLES, TOKENIZER_FILE, Tokenizer, token_named

_CHUNK = 128  # The tokens of one prefill. LiteRT-LM cuts a prompt into these, and pads the last.

# LiteRT-LM gives each message's content as a list of parts, where Hugging Face gives a string.
_TEXT_CONTENTS = (
    "{%- set plain = namespace(messages=[]) -%}"
    "{%- for each in messages -%}"
    "{%- set text = each.content if each.content is string"
    " else each.content | map(attribute='text') | join -%}"
    "{%- set plain.messages = plain.messages + [dict(each, content=text)] -%}"
    "{%- endfor -%}"
    "{%- set messages = plain.messages %}"
)


def signatures(program: StatefulProgram) -> StatefulProgram:
    """Returns the model as `prefill_N`, which only fills the cache, and `decode`."""
    assert program.language
    language, decode = program.language, program.entries["decode"]
    chunk = min(_CHUNK, language.max_length)
    places = language.max_length + chunk  # LiteRT-LM wants room for a last chunk's padding.
    shapes = [(1, places, slot.heads, slot.depth) for slot in language.slots]
    state = [np.broadcast_to(np.float32(0), shape) for shape in shapes]
    names = [f"kv_cache_{slot.kind[0]}_{slot.layer}" for slot in language.slots]

    def inputs(tokens: Any, start: int) -> Arrays:
        positions = np.arange(start, start + len(tokens), dtype=np.int32)
        return [tokens[None], positions, np.zeros((1, 1, len(tokens), places), np.float32)]

    def entry(count: int, outputs: list[str]) -> Any:
        given = *inputs(np.zeros(count, np.int32), 0), *state
        return replace(
            decode,
            apply=functools.partial(_apply, language, bool(outputs)),
            input_specs=[spec(x.shape, x.dtype) for x in given],
            names=lambda: Names(["tokens", "input_pos", "mask", *names], [*outputs, *names]),
            example=(),
        )

    entries = {f"prefill_{chunk}": entry(chunk, []), "decode": entry(1, ["logits"])}

    def calibration() -> Iterator[tuple[str, Arrays]]:
        """Only `decode` reaches the last layers, and it needs a cache that prefill has filled."""
        (name, prefill), _ = entries.items()
        fill, short = jax.jit(prefill.apply), [leaf[:, :chunk] for leaf in state]
        for text in program.calibration_texts():
            tokens = np.resize(text, chunk)
            yield name, [*inputs(tokens, 0), *state]
            filled = fill(prefill.weights, *inputs(tokens, 0), *short)
            cache = [np.pad(x, [(0, 0), (0, places - chunk), (0, 0), (0, 0)]) for x in filled]
            for place in np.unique(np.linspace(0, min(len(text), chunk) - 1, 4).astype(int)):
                yield "decode", [*inputs(tokens[place : place + 1], place), *cache]

    return StatefulProgram(program.name, entries, state, names, calibration)


def _apply(
    language: LanguageProgram, gives_logits: bool, weights: Sequence[Any], *inputs: Any
) -> list[Any]:
    """Runs a signature. Of the mask, LiteRT-LM needs only the shape, as the size of the cache."""
    tokens, positions, _, *state = inputs
    stored = dict(zip(language.slots, state, strict=True))

    def extend(slot: CacheSlot, new: jax.Array) -> jax.Array:
        stored[slot] = jax.lax.dynamic_update_slice_in_dim(stored[slot], new, positions[0], 1)
        return jnp.asarray(stored[slot])

    # LiteRT-LM gives padding the position 0, so count on from the first token's.
    own, places = positions[0] + jnp.arange(tokens.shape[1]), jnp.arange(state[0].shape[1])
    last = language.max_length - 1
    cache = KeyValueCache(jnp.minimum(places, last)[None], (places <= own[:, None])[None], extend)
    logits = language.step(weights, tokens, jnp.minimum(own, last)[None], cache)
    # A caller may raise the client's limit into the spare places. The text then ends.
    stop = jnp.where(jnp.arange(language.vocabulary) == language.stop_tokens[0], 0.0, -1e4)
    logits = jnp.where(own[:, None] > last, stop, logits)
    return [logits, *stored.values()] if gives_logits else list(stored.values())


def write(contents: FileContents, path: Path) -> None:
    """Writes the bundle: the settings, the tokenizer and the model."""
    import litert_lm_builder

    assert contents.layout
    assert contents.language
    assert contents.language.tokenizer
    tokenizer, builder = contents.language.tokenizer, litert_lm_builder.LitertLmFileBuilder()
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        settings, words, model = (Path(scratch, n) for n in ("llm.pb", TOKENIZER_FILE, "model"))
        settings.write_bytes(_metadata(tokenizer, contents.language))
        words.write_text(tokenizer.definition, "utf-8")
        write_signatures(contents.models, model, contents.layout.to_json(), for_gpu=False)
        builder.add_llm_metadata(str(settings))
        builder.add_hf_tokenizer(str(words))
        builder.add_tflite_model(str(model), litert_lm_builder.TfLiteModelType.PREFILL_DECODE)
        with path.open("wb") as file:
            builder.build(file)


def _metadata(tokenizer: Tokenizer, language: LanguageProgram) -> bytes:
    from litert_lm_builder.runtime.proto.llm_metadata_pb2 import LlmMetadata

    metadata = LlmMetadata(max_num_tokens=language.max_length)
    metadata.llm_model_type.generic_model.SetInParent()
    metadata.jinja_prompt_template = _template(tokenizer)
    if tokenizer.start is not None:
        metadata.start_token.token_ids.ids.append(tokenizer.start)
    for token in language.stop_tokens:
        metadata.stop_tokens.add().token_ids.ids.append(token)
    return bytes(metadata.SerializeToString())


def _template(tokenizer: Tokenizer) -> str:
    """The chat template for LiteRT-LM. A model that has none continues the messages' text."""
    # LiteRT-LM leaves these tokens empty. It puts the start token before every prompt itself.
    roles = [role for role in TOKEN_ROLES if role != "bos_token" or tokenizer.start is None]
    texts = (json.dumps(token_named(tokenizer.config, role), ensure_ascii=False) for role in roles)
    tokens = "".join(f"{{%- set {r} = {text} %}}" for r, text in zip(roles, texts, strict=True))
    joined = "{{ messages | map(attribute='content') | join }}"
    return tokens + _TEXT_CONTENTS + (tokenizer.chat_template or joined)
