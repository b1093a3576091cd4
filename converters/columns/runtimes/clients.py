"""The clients of a language model: onnxruntime-genai, transformers.js and LiteRT-LM."""

from __future__ import annotations

from dataclasses import replace

from jaxcross.converters.columns.runtime import Restrictions, Runtime
from jaxcross.converters.columns.runtimes import litert, onnxruntime
from jaxcross.converters.exporters.clients.formats import BUNDLE, ONNX_FOLDER
from jaxcross.converters.loaders import genai, litert_lm
from jaxcross.converters.options import OptionValues
from jaxcross.converters.runtimes.causes import onnxruntime_cause
from jaxcross.converters.runtimes.hosts.clients import InGenai, InLiteRtLm, InTransformersJs
from jaxcross.converters.runtimes.hosts.environment import PinnedRelease
from jaxcross.converters.tokenizer_files import check_for_genai

_GENAI = PinnedRelease("onnxruntime-genai", "0.18.0", "onnxruntime_genai")
_LITERT_LM = PinnedRelease("litert-lm-api", "0.20.1", "litert_lm")


def _with_a_growing_cache(values: OptionValues) -> Restrictions:
    from jaxcross.converters.exporters.onnx.target import with_growing_caches

    return replace(onnxruntime.CPU.restrictions(values), pipeline=with_growing_caches)


TRANSFORMERS_JS = Runtime(
    name="transformers.js",
    format=ONNX_FOLDER,
    title="transformers.js",
    description="by transformers.js in Node, from text to text",
    host=lambda values: InTransformersJs(),
    restrictions=_with_a_growing_cache,
    cause=onnxruntime_cause,
    is_client=True,
)
GENAI = replace(
    TRANSFORMERS_JS,
    name="genai",
    title="onnxruntime-genai",
    description="by onnxruntime-genai on the CPU, from text to text",
    host=lambda values: InGenai(genai, _GENAI),
    check_tokenizer=check_for_genai,
)
LITERT_LM = Runtime(
    name="litert-lm",
    format=BUNDLE,
    title="LiteRT-LM",
    description="by LiteRT-LM on the CPU, from text to text. Its logits are read in ai-edge-litert",
    host=lambda values: InLiteRtLm(litert_lm, _LITERT_LM),
    restrictions=litert.CPU.restrictions,
    is_client=True,
)
