"""A language model as one ONNX graph, in a folder for onnxruntime-genai and transformers.js."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from onnx import TensorProto, helper

from jaxcross.converters.base import Arrays
from jaxcross.converters.exporters.clients.settings import cache_shape, write_settings
from jaxcross.converters.exporters.format import FileContents
from jaxcross.converters.exporters.model import LoweredModel
from jaxcross.converters.exporters.onnx import file
from jaxcross.converters.exporters.onnx.write import built, rename
from jaxcross.converters.ir.conditions import Condition
from jaxcross.converters.ir.graph import Node, Value
from jaxcross.converters.jax_compat import spec
from jaxcross.converters.language import CacheSlot, KeyValueCache, LanguageProgram
from jaxcross.converters.loaders.layout import SIGNATURE
from jaxcross.converters.passes.closing import SIZES
from jaxcross.converters.passes.grouped_query import updates_in_place
from jaxcross.converters.passes.packed_heads import PACKED_HEADS
from jaxcross.converters.passes.rewriting import Rewriter, marking, pass_by_op
from jaxcross.converters.passes.token_rows import CHOSEN_ROWS
from jaxcross.converters.program import Program
from jaxcross.converters.signature import Names
from jaxcross.converters.stateful import StatefulProgram

_IDS = ("input_ids", "attention_mask")
_SIZES = "batch_size, sequence_length, total_sequence_length"
_TEXTS_A_BATCH = 8
# Weights past this are in a file of their own. ONNX Runtime holds those in a graph's twice to load.
_MOST_INLINE_BYTES = 2**27


def one_graph(program: StatefulProgram, all_logits: bool) -> Program:
    """Returns the model as a function of new tokens, their mask and a cache that grows."""
    assert program.language
    language, (heads, depth) = program.language, cache_shape(program.language)
    constraints = ["total_sequence_length >= sequence_length"]
    batch, new, total = jax.export.symbolic_shape(_SIZES, constraints=constraints)
    slots = [f"{slot.layer}.{slot.kind}" for slot in language.slots]

    def calibration() -> Iterator[Arrays]:
        texts = np.array(program.calibration_texts())
        for start in range(0, len(texts), _TEXTS_A_BATCH):
            tokens = texts[start : start + _TEXTS_A_BATCH]
            empty = np.zeros((len(tokens), heads, 0, depth), np.float32)
            yield [tokens, np.ones_like(tokens), *[empty] * len(slots)]

    return replace(
        program.entries["decode"],
        apply=functools.partial(_apply, language, all_logits),
        input_specs=[
            *(spec((batch, length), np.int32) for length in (new, total)),
            *[spec((batch, heads, total - new, depth), np.float32)] * len(slots),
        ],
        constraints=constraints,
        calibration=calibration,
        names=lambda: Names(
            [*_IDS, *(f"past_key_values.{slot}" for slot in slots)],
            ["logits", *(f"present.{slot}" for slot in slots)],
        ),
        example=(),
    )


def _apply(
    language: LanguageProgram, all_logits: bool, weights: Sequence[Any], *inputs: Any
) -> list[Any]:
    """Runs the graph. Positions are counted in the mask, so padding may stand on either side."""
    tokens, mask, *past = inputs
    stored = dict(zip(language.slots, past, strict=True))

    def extend(slot: CacheSlot, new: jax.Array) -> jax.Array:
        heads, _, depth = stored[slot].shape[1:]
        rows = new.swapaxes(1, 2)
        if (heads, depth) != (slot.heads, slot.depth):
            rows = jnp.pad(rows, [(0, 0), (0, heads - slot.heads), (0, 0), (0, depth - slot.depth)])
        stored[slot] = jnp.concatenate([stored[slot], rows], 2)
        return jnp.swapaxes(stored[slot][:, : slot.heads, :, : slot.depth], 1, 2)

    def of_new(x: jax.Array) -> jax.Array:
        return jax.lax.slice_in_dim(x, mask.shape[1] - tokens.shape[1], mask.shape[1], axis=1)

    positions, places = jnp.maximum(jnp.cumsum(mask, 1) - 1, 0), jnp.arange(mask.shape[1])
    own = of_new(places[None])[..., None]
    # Padding sees itself, since a row of attention with no key may give NaN.
    visible = (places < own) & (mask != 0)[:, None] | (places == own)
    cache = KeyValueCache(positions, visible, extend)
    logits = language.step(weights, tokens * of_new(mask), of_new(positions), cache)
    return [logits if all_logits else _of_last_token(logits, of_new(mask)), *stored.values()]


def _of_last_token(logits: jax.Array, mask: jax.Array) -> jax.Array:
    """The logits after each text's last token, which padding may follow."""
    batch, length, vocabulary = logits.shape
    rows = jnp.arange(batch) * length + (jnp.arange(length) * mask).max(1)
    return logits.reshape(-1, vocabulary).at[rows].get(mode="promise_in_bounds")[:, None]


def _with_byte_scales(g: Rewriter, node: Node) -> Value | None:
    """Stores an int4 layer's scales in 8 bits, unless a table of embeddings shares them."""
    return marking(byte_scales=True)(g, node) if g.readers[node.args[2]] == 1 else None


_BYTE_SCALES = pass_by_op("store scales in bytes", {"int4_dense": _with_byte_scales})


def write(contents: FileContents, folder: Path, model_file: str, opset: int) -> None:
    """Writes the graph at `model_file` in the folder, and the files that the clients read."""
    assert contents.language
    model, path = contents.models[SIGNATURE], folder / model_file
    # Only now, so that a quantiser has seen the last layers' inputs for every token.
    block = PACKED_HEADS.run(CHOSEN_ROWS.run(model.block))
    model = replace(model, block=SIZES.run(_BYTE_SCALES.run(block)))
    proto, weights = built(model, opset, [_fits(model, contents.language.max_length)])
    _as_clients_call(proto.graph)
    path.parent.mkdir()
    # transformers.js looks for a file of weights under this name.
    data = path.with_name(f"{path.name}_data")
    file.save(proto, weights, path, data, _MOST_INLINE_BYTES)
    in_place = updates_in_place(model.block, model.block.params[len(_IDS) :])
    write_settings(contents.language, folder, model_file, in_place, data.exists())


def _fits(model: LoweredModel, limit: int) -> Condition:
    """Returns the condition that a text fits `max_length`.

    No other size is checked, since onnxruntime-genai may pass a cache with empty places.
    """
    text = f"at most {limit} tokens, the model's max_length"
    return Condition(limit, model.block.params[1].shape[1], False, text)


def _as_clients_call(graph: Any) -> None:
    """Makes the ids and the mask int64, and gives the cache's length its usual name."""
    rename(graph.node, {name: f"{name}.int32" for name in _IDS})
    for given in graph.input[: len(_IDS)]:
        given.type.tensor_type.elem_type = TensorProto.INT64
        narrow = [f"{given.name}.int32"]
        graph.node.insert(0, helper.make_node("Cast", [given.name], narrow, to=TensorProto.INT32))
    for past in graph.input[len(_IDS) :]:
        past.type.tensor_type.shape.dim[2].dim_param = "past_sequence_length"
