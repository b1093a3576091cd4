"""A language model that is loaded in one of its clients. `loaders/client.py` has the requests."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxcross.converters.backends import LITERT_LM_BUILDER
from jaxcross.converters.base import Arrays
from jaxcross.converters.loaders import litert, litert_lm
from jaxcross.converters.loaders.client import ClientRequest, as_tensor, as_text
from jaxcross.converters.loaders.layout import LAYOUT_FILE
from jaxcross.converters.loaders.session import Settings
from jaxcross.converters.runtimes.remote.server import Server
from jaxcross.converters.runtimes.remote.session import RemoteSession


class RemoteClient(RemoteSession):
    """A client, which keeps its cache to itself: its session has no state to read or set.

    A call of either entry point adds tokens to the text, and gives the logits of the next one.
    """

    shows_state = False

    def get_state(self) -> Arrays:
        return []

    def encode(self, text: str) -> list[int]:
        """Returns the ids that the model gets for a text, with any start token."""
        return list(map(int, self._ask(ClientRequest.ENCODE, text)[0]))

    def decode(self, tokens: Sequence[int]) -> str:
        """Returns the text of these ids."""
        import numpy as np

        return as_text(*self._ask(ClientRequest.DECODE, np.array(tokens, np.int32)))

    def render(self, message: str) -> str:
        """Returns the prompt for a user's first message, by the chat template."""
        return as_text(*self._ask(ClientRequest.RENDER, message))

    def _ask(self, request: ClientRequest, *given: Any) -> Arrays:
        tensors = [as_tensor(x) if isinstance(x, str) else x for x in given]
        outputs = self._request("run", tensors, entry=request, count=1, reads=[], writes=[])
        (self.own_seconds,) = self._last_reply["seconds"]
        return outputs


class TokenClient(RemoteClient):
    """A client that takes ids and gives logits."""

    def call(self, entry: str, inputs: Arrays) -> Sequence[Any]:
        logits = self._ask(ClientRequest.APPEND, *inputs, not self._length)
        self._length += len(inputs[0])
        return logits

    def generate(self, prompts: Sequence[str], count: int) -> list[list[int]]:
        """Continues the prompts as one padded batch, and returns the new ids of each."""
        return [row.tolist() for row in self._ask(ClientRequest.GENERATE, count, *prompts)]


class BundleClient(RemoteClient):
    """LiteRT-LM. It gives no logits, so for those the bundle's model runs in LiteRT."""

    def __init__(
        self,
        folder: Path,
        server: Callable[[], Server],
        settings: Mapping[str, Any],
        entries: Mapping[str, Any],
    ) -> None:
        super().__init__(folder, server, settings, entries)
        self._unpacked = tempfile.TemporaryDirectory()
        scratch = Path(self._unpacked.name)
        LITERT_LM_BUILDER.load().unpack(str(folder / litert_lm.MODEL_FILE), str(scratch))
        next(scratch.glob("*.tflite")).rename(scratch / litert.MODEL_FILE)
        shutil.copyfile(folder / LAYOUT_FILE, scratch / LAYOUT_FILE)
        self._model = litert.load(scratch, Settings(settings["threads"]))

    def write_state(self, tensors: Any) -> None:
        super().write_state(())

    def call(self, entry: str, inputs: Arrays) -> Sequence[Any]:
        """Calls the signatures as LiteRT-LM does: the last token goes to `decode`."""
        (tokens,), prefill = inputs, next(iter(self.layout.entries))
        chunk = int(prefill.rpartition("_")[2])
        for start in range(0, len(tokens) - 1, chunk):
            self._run_signature(prefill, tokens[:-1][start : start + chunk], chunk)
        self.own_seconds = None
        return [self._run_signature("decode", tokens[-1:], 1)[0].ravel()]

    def reply(self, text: str, count: int, as_message: bool) -> str:
        """Continues a prompt, or answers a message through the chat template."""
        return as_text(*self._ask(ClientRequest.REPLY, text, count, as_message))

    def score(self, turns: Sequence[str], target: str) -> Any:
        """Returns the log-probability of each token of `target`, after the turns."""
        return self._ask(ClientRequest.SCORE, *turns, target)[0]

    def close(self) -> None:
        super().close()
        if unpacked := getattr(self, "_unpacked", None):
            unpacked.cleanup()

    def _run_signature(self, name: str, tokens: Any, size: int) -> Sequence[Any]:
        import numpy as np

        positions = self._length + np.arange(len(tokens), dtype=np.int32)
        ids, positions = (np.pad(x, (0, size - len(x))) for x in (tokens, positions))
        mask = np.zeros((1, 1, size, self.layout.state[0].shape[1]), np.float32)
        self._length += len(tokens)
        return self._model.call(name, [ids[None], positions, mask])
