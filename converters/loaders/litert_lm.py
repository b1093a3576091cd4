"""Runs a `.litertlm` bundle in LiteRT-LM, on the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .client import TextClientSession
from .session import FileSession, Settings

MODEL_FILE = "model.litertlm"
REQUIREMENTS = {"litert-lm-api": ">="}


def load(folder: Path, settings: Settings) -> FileSession:
    """Opens model.litertlm."""
    return LiteRtLmSession(folder, settings)


class LiteRtLmSession(TextClientSession):
    """Holds the engine, and opens one of its sessions or conversations for each request."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__(folder)
        import litert_lm

        litert_lm.set_min_log_severity(litert_lm.LogSeverity.ERROR)
        cpu = litert_lm.Backend.CPU(thread_count=settings.threads)
        # By default the engine leaves a second copy of the weights beside the bundle.
        self._engine = litert_lm.Engine(str(folder / MODEL_FILE), cpu, cache_dir=":memory")

    def encode(self, text: str) -> Sequence[int]:
        start = self._engine.bos_token_id
        return [*(() if start is None else (start,)), *self._engine.tokenize(text)]

    def decode(self, tokens: Any) -> str:
        return str(self._engine.detokenize(tokens.tolist()))

    def render(self, message: str) -> str:
        start = self._engine.bos_token_id
        with self._engine.create_conversation() as conversation:
            prompt = str(conversation.render_message_to_string(message))
        return prompt if start is None else str(self._engine.detokenize([start])) + prompt

    def reply(self, text: str, count: int, as_message: bool) -> str:
        if as_message:
            with self._engine.create_conversation(max_output_tokens=count) as conversation:
                return str(conversation.send_message(text))
        with self._session(max_output_tokens=count) as session:
            session.run_prefill([text])
            return "".join(session.run_decode().texts)

    def score(self, turns: Sequence[str], target: str) -> Sequence[float]:
        with self._session() as session:
            for turn in turns:
                session.run_prefill([turn])
            return list(session.run_text_scoring([target], True).token_scores[0])

    def _session(self, **options: int) -> Any:
        return self._engine.create_session(apply_prompt_template=False, **options)
