"""What the loader of a language model's client offers, and how a request reaches it.

The other end is `runtimes/remote/clients.py`. `runtimes/web/transformers_server.js` answers the
same requests in JavaScript. A text travels as a tensor of its UTF-8 bytes.
"""

from __future__ import annotations

import abc
import enum
from collections.abc import Sequence
from typing import Any

from .session import FileSession


class ClientRequest(str, enum.Enum):  # noqa: UP042 (loaders also run on Python 3.9)
    """The entry points of a client's session. Each is the method of that name."""

    APPEND = "append"
    ENCODE = "encode"
    DECODE = "decode"
    RENDER = "render"
    GENERATE = "generate"
    REPLY = "reply"
    SCORE = "score"


def as_tensor(text: str) -> Any:
    """Returns a text's bytes."""
    import numpy as np

    return np.frombuffer(text.encode(), np.uint8)


def as_text(tensor: Any) -> str:
    """Returns the text that has these bytes."""
    return bytes(tensor).decode()


class ClientSession(FileSession):
    """A model in a client. A loader subclasses one of the two kinds below."""

    @abc.abstractmethod
    def encode(self, text: str) -> Sequence[int]:
        """Returns the ids that the model gets for a text, with any start token."""

    @abc.abstractmethod
    def decode(self, tokens: Any) -> str:
        """Returns the text of these ids."""

    @abc.abstractmethod
    def render(self, message: str) -> str:
        """Returns the prompt for a user's first message, by the chat template."""

    def step(self, entry: str, tensors: list[Any]) -> Sequence[Any]:
        return self.execute(entry, tensors)  # The client carries the state.

    def execute(self, entry: str, tensors: list[Any]) -> Sequence[Any]:
        if entry == ClientRequest.ENCODE:
            return [self.encode(as_text(*tensors))]
        if entry == ClientRequest.DECODE:
            return [as_tensor(self.decode(*tensors))]
        return [as_tensor(self.render(as_text(*tensors)))]


class TokenClientSession(ClientSession):
    """A client that takes ids and gives logits."""

    @abc.abstractmethod
    def append(self, tokens: Any, is_first: bool) -> Any:
        """Starts a text or adds to it, and returns the logits of the next token."""

    @abc.abstractmethod
    def generate(self, prompts: Sequence[str], count: int) -> Sequence[Any]:
        """Continues the prompts as one padded batch, and returns the new ids of each."""

    def execute(self, entry: str, tensors: list[Any]) -> Sequence[Any]:
        if entry == ClientRequest.APPEND:
            return [self.append(tensors[0], bool(tensors[1]))]
        if entry == ClientRequest.GENERATE:
            return self.generate(list(map(as_text, tensors[1:])), int(tensors[0]))
        return super().execute(entry, tensors)


class TextClientSession(ClientSession):
    """A client that takes only text, and gives no logits."""

    @abc.abstractmethod
    def reply(self, text: str, count: int, as_message: bool) -> str:
        """Continues a prompt, or answers a message through the chat template."""

    @abc.abstractmethod
    def score(self, turns: Sequence[str], target: str) -> Sequence[float]:
        """Returns the log-probability of each token of `target`, after the turns."""

    def execute(self, entry: str, tensors: list[Any]) -> Sequence[Any]:
        if entry == ClientRequest.REPLY:
            return [as_tensor(self.reply(as_text(tensors[0]), int(tensors[1]), bool(tensors[2])))]
        if entry == ClientRequest.SCORE:
            return [self.score(list(map(as_text, tensors[:-1])), as_text(tensors[-1]))]
        return super().execute(entry, tensors)
