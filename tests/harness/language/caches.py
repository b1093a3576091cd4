"""A cache that grows, for a batch with padding on the left, as ONNX's clients keep one."""

import jax.numpy as jnp
import numpy as np

from jaxcross.converters.language import KeyValueCache


def growing_step(program, tokens, mask, past):
    """The logits and the longer cache. `mask` covers the past and the new tokens."""
    present, places = {}, jnp.arange(mask.shape[1])
    positions, new = (
        jnp.maximum(mask.cumsum(1) - 1, 0),
        slice(mask.shape[1] - tokens.shape[1], None),
    )

    def extend(slot, x):
        present[slot] = jnp.concatenate([past[slot], x], 1) if past else x
        return present[slot]

    visible = (places <= places[new, None]) & mask[:, None] | (places == places[new, None])
    cache = KeyValueCache(positions, visible, extend)
    return program.step(program.weights, tokens, positions[:, new], cache), present


def padded_logits(program, text, padding):
    """The last logits of a text and of its end, in one batch. The last token has its own step."""
    tokens = np.stack([text, text])
    mask = np.arange(len(text)) >= np.array([[0], [padding]])
    _, past = growing_step(program, tokens[:, :-1], mask[:, :-1], None)
    return growing_step(program, tokens[:, -1:], mask, past)[0][:, 0]
