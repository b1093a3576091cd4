"""Runs a language model's folder in onnxruntime-genai."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .client import TokenClientSession
from .session import FileSession, Settings

MODEL_FILE = "genai_config.json"
REQUIREMENTS = {"onnxruntime-genai": ">="}


def load(folder: Path, settings: Settings) -> FileSession:
    """Opens the folder, as its settings say but for the number of threads."""
    return GenaiSession(folder, settings)


class GenaiSession(TokenClientSession):
    """Holds one generator, to which `append` adds tokens."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__(folder)
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime_genai

        self._genai, config = onnxruntime_genai, onnxruntime_genai.Config(str(folder))
        options = {"session_options": {"intra_op_num_threads": settings.threads or 0}}
        config.overlay(json.dumps({"model": {"decoder": options}}))
        self._model = onnxruntime_genai.Model(config)
        self._tokenizer = onnxruntime_genai.Tokenizer(self._model)
        self._tokenizer.update_options(add_special_tokens="true")
        self._generator: Any = None

    def append(self, tokens: Any, is_first: bool) -> Any:
        if is_first:
            self._generator = None  # Frees the last text's cache before another is made.
            self._generator = self._new_generator(1)
        self._generator.append_tokens(tokens.copy())  # It takes no read-only array.
        return self._generator.get_logits().ravel()

    def encode(self, text: str) -> Sequence[int]:
        return list(self._tokenizer.encode(text))

    def decode(self, tokens: Any) -> str:
        return str(self._tokenizer.decode(tokens.copy()))

    def render(self, message: str) -> str:
        messages = json.dumps([{"role": "user", "content": message}])
        return str(self._tokenizer.apply_chat_template(messages))

    def generate(self, prompts: Sequence[str], count: int) -> Sequence[Any]:
        padded, generator = self._tokenizer.encode_batch(prompts), self._new_generator(len(prompts))
        generator.append_tokens(padded)
        start = len(generator.get_sequence(0))
        for _ in range(count):
            if not generator.is_done():
                generator.generate_next_token()
        return [generator.get_sequence(row)[start:].copy() for row in range(len(prompts))]

    def _new_generator(self, batch_size: int) -> Any:
        params = self._genai.GeneratorParams(self._model)
        params.set_search_options(batch_size=batch_size)
        return self._genai.Generator(self._model, params)
