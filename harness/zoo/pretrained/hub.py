"""Weights and tokenizers from the Hugging Face hub, read without PyTorch."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from jaxcross.converters.tokenizer import Tokenizer, download
from jaxcross.harness.checkpoints.formats.safetensors_file import read_safetensors
from jaxcross.harness.checkpoints.names import name_of_path

PROSE = (
    "The ferry left the harbour at dawn, and by noon the islands were a thin line behind us. "
    "Nobody on deck spoke much. A cook brought soup, bread and very strong coffee. When the wind "
    "rose, the captain checked her charts, turned north, and promised that we would arrive "
    "before dark. She was wrong by three hours, but the stars were worth the wait."
)

_TORCH_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "embedding": "weight",
    "mean": "running_mean",
    "var": "running_var",
}


def corpus() -> str:
    """Some 13,000 words of English: the plain paragraphs of the reference that Python ships with.

    Trials are stretches of it, since random ids are nothing that a trained model will meet. It is
    long enough that those for calibration seldom overlap those for a verdict.
    """
    from pydoc_data.topics import topics

    paragraphs = (" ".join(p.split()) for text in topics.values() for p in text.split("\n\n"))
    plain = (re.sub(r'["*]', "", p) for p in paragraphs if re.fullmatch(r"[A-Z][^_={}]{200,}\.", p))
    return " ".join(dict.fromkeys(plain))


def load_tokenizer(repository: str) -> Callable[[str], list[int]]:
    """A function from text to token ids, without special tokens or padding."""
    return Tokenizer.find(repository).encode


def stretch(rng: np.random.Generator, ids: Sequence[int], length: int) -> list[int]:
    """Consecutive tokens from a random start, going round at the end."""
    return [ids[i % len(ids)] for i in rng.integers(len(ids)) + np.arange(length)]


def load_variables(
    repository: str, module: nn.Module, inputs: Sequence[Any], transpose: bool = True
) -> Any:
    """The variables of a module whose layers have the names of the PyTorch original.

    Args:
        transpose: Whether kernels are stored outputs first, as all but GPT-2's are.
    """
    shapes = jax.eval_shape(lambda: module.init(jax.random.key(0), *inputs))
    stored = read_safetensors(download(repository, "model.safetensors"))

    def load(path: Sequence[Any], expected: jax.ShapeDtypeStruct) -> jax.Array:
        collection, *layer, role = name_of_path(path)
        if collection == "cache":
            return jax.numpy.zeros(expected.shape, expected.dtype)
        [(name, array)] = stored.load([(*layer, _TORCH_NAMES.get(role, role))])
        if role == "kernel" and transpose:
            array = array.transpose(*range(2, array.ndim), 1, 0)
        if array.shape != expected.shape:
            raise ValueError(
                f"{'.'.join(name)} of {repository} has shape {array.shape}, not {expected.shape}."
            )
        return jax.numpy.asarray(array, expected.dtype)

    return jax.tree.map_with_path(load, shapes)
