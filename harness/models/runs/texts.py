"""Passages of text for a language model's lossy files: the user's, or the model's own."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.harness import storage
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models.decoder.language import DerivedModel
from jaxcross.harness.verdicts.tolerance import Array
from jaxcross.reports.errors import ReportError
from jaxcross.reports.files import decode_text

PASSAGE = 96  # Tokens.
_FEWEST_PASSAGES, _MOST_PASSAGES = 8, 128
_SHORTEST = 2
_FEWEST_DISTINCT = 1 / 8  # As a share of the different tokens that a passage could have.


def read_passages(language: DerivedModel, location: str) -> list[Array]:
    """Cuts a text file, or the strings or token ids of a NumPy file, into passages of one length.

    Raises:
        UsageError: The file cannot be read, holds something else, or holds too little.
    """
    parts = [_ids(language, location, part) for part in _parts(location)]
    ids = np.concatenate([np.zeros(0, np.int32), *parts])
    ids = ids[~np.isin(ids, language.marks)]
    start = language.tokenizer.start if language.tokenizer else None
    opening = np.array([] if start is None else [start], np.int32)
    longest = min(PASSAGE, language.model.max_length) - len(opening)
    if len(ids) < _SHORTEST * _FEWEST_PASSAGES:
        raise UsageError(
            f"{location} has {len(ids)} tokens, too few to calibrate and to judge a file. Give a "
            "page of text or more."
        )
    size = min(longest, len(ids) // _FEWEST_PASSAGES)
    rows = ids[: len(ids) // size * size].reshape(-1, size)
    chosen = np.random.default_rng(0).permutation(len(rows))[:_MOST_PASSAGES]
    return [np.concatenate([opening, rows[row]]) for row in chosen]


def _parts(location: str) -> Iterator[Array]:
    content = storage.read_bytes(location)
    try:
        if zipfile.is_zipfile(io.BytesIO(content)):
            yield from np.load(io.BytesIO(content)).values()
        elif content.startswith(np.lib.format.MAGIC_PREFIX):
            yield np.load(io.BytesIO(content))
        else:
            text = decode_text(content, location, "text")
            yield np.array(io.StringIO(text, newline=None).read(), object)
    except ReportError as error:
        raise UsageError(str(error)) from error
    except (ValueError, zipfile.BadZipFile) as error:
        raise UsageError(f"Cannot read the NumPy file {location}: {error}") from error


def _ids(language: DerivedModel, location: str, part: Array) -> Array:
    if isinstance(part, np.ndarray) and part.dtype.kind in "OU":
        if language.tokenizer is None:
            raise UsageError(f"{location} holds text, so the LanguageModel needs a `tokenizer`.")
        return np.array(
            [n for text in part.flat for n in language.tokenizer.encode(text)], np.int32
        )
    is_ids = isinstance(part, np.ndarray) and part.dtype.kind in "iu"
    if not is_ids or ((part < 0) | (part >= language.vocabulary)).any():
        raise UsageError(
            f"{location} must hold text, or token ids from 0 to {language.vocabulary - 1}."
        )
    return part.astype(np.int32).ravel()


def generated_passages(language: DerivedModel, count: int) -> list[Array]:
    """Samples passages from the model, the same ones each time.

    A passage that only repeats a few tokens would show little, so half of it is drawn at random.
    """
    length, tokenizer = min(PASSAGE, language.model.max_length), language.tokenizer
    first = language.drawn(np.random.default_rng(0), count)
    openings = (tokenizer.start, *tokenizer.stop_tokens) if tokenizer else ()
    first[:] = next((n for n in openings if n is not None and n not in language.marks), first)
    ids = np.arange(language.vocabulary)
    is_barred = np.isin(ids, language.marks) | (ids >= (tokenizer.size if tokenizer else ids.size))

    @jax.jit
    def generate(weights: Any, state: Any) -> jax.Array:
        def step(carry: Any, key: jax.Array) -> tuple[Any, jax.Array]:
            state, tokens = carry
            state, logits = language.extend(weights, state, tokens[:, None])
            chosen = jax.random.categorical(key, jnp.where(is_barred, -jnp.inf, logits[:, 0]))
            return (state, chosen.astype(jnp.int32)), tokens

        return jax.lax.scan(step, (state, first), jax.random.split(jax.random.key(0), length))[1].T

    texts = np.array(generate(language.forward.weights, language.empty_state(count, length)))
    rng = np.random.default_rng(1)
    for text in texts:
        if len(set(text)) < _FEWEST_DISTINCT * min(length, language.vocabulary):
            text[1::2] = language.drawn(rng, length // 2)
    return list(texts)
