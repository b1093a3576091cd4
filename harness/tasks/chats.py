"""Checking a language model's client from text to text, on several threads.

The trials have compared the file's logits with JAX's. Here the client's own tokenizer, template and
generation loop must give what the given tokenizer and those logits imply.
"""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from jaxcross.converters.chat_templates import render
from jaxcross.converters.language import LanguageProgram
from jaxcross.converters.runtimes.remote.clients import BundleClient, RemoteClient, TokenClient
from jaxcross.converters.tokenizer import TOKEN_ROLES, Tokenizer, token_named
from jaxcross.harness.models.decoder.language import PREFILL
from jaxcross.harness.tasks.attempt import raised, with_failure
from jaxcross.harness.tasks.conversion import Conversion
from jaxcross.harness.tasks.specs import CellSpec, CheckedCell
from jaxcross.harness.tasks.threads import THREADS
from jaxcross.harness.verdicts.tolerance import Array, masked
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import Caveat, CaveatKind, Fault, FaultKind, Status

_PLAIN = "the old bridge was closed for repairs, so we took the long road to town. It was late. "
_AWKWARD = (
    "It's 12,345.67 -- isn't it?",
    "def f(x):\n\n    return x\t+  1 \n",
    "Grüße, ça va? Привет, 你好 🙂",
)
_MESSAGE = "Why is the sky blue?"
_PROMPTS = (1, 5, 141)  # In tokens. The last is past one of LiteRT-LM's chunks.
_NEW_TOKENS = 8
# Logits nearer than this share of their spread are a tie, which rounding may break either way.
_TIE, _LOSSY_TIE = 0.003, 0.3


class DisagreementError(Exception):
    """The client gave another answer than it should."""


def check_chats(spec: CellSpec, conversion: Conversion, checked: CheckedCell) -> CheckedCell:
    """Returns the cell once its client has been tried on text."""
    stage("generating text in the client", spec.timeout)
    converter, language, result = conversion.converter, conversion.program.language, checked.result
    assert language
    assert language.tokenizer
    is_lossy = converter.min_snr_db is not None
    error = 0 if is_lossy or not result.accuracy else result.accuracy.max_abs_error or 0
    try:
        client = conversion.load_again(spec.artifact_dir, max(THREADS, spec.column.threads))
        assert isinstance(client, RemoteClient)
        tie = _LOSSY_TIE if is_lossy else _TIE
        caveats = tuple(Chats(client, language, language.tokenizer, tie, error).check())
    except DisagreementError as found:
        fault = Fault(FaultKind.TEXT, str(found))
        failed = replace(result, status=Status.MISMATCH, message=fault.message, fault=fault)
        return CheckedCell(with_failure(result, failed))
    except Exception as found:
        failed = raised(converter, Status.RUN_ERROR, found, spec.artifact_dir, "Given text: ")
        fault = Fault(FaultKind.TEXT, failed.message)
        return CheckedCell(with_failure(result, replace(failed, fault=fault)))
    return replace(checked, result=replace(result, caveats=(*result.caveats, *caveats)))


@dataclass(frozen=True)
class Chats:
    """The checks of one client.

    Attributes:
        tie: The share of the logits' spread within which two are tied.
        error: How far the file's logits were from JAX's, which also counts as a tie.
    """

    client: RemoteClient
    language: LanguageProgram
    tokenizer: Tokenizer
    tie: float
    error: float

    def check(self) -> Iterator[Caveat]:
        """Raises if the client is wrong on plain text, and yields caveats for lesser faults."""
        prompts = self._prompts()
        chat = (yield from self._check_template()) if self.tokenizer.chat_template else ""
        if not prompts:
            yield Caveat(CaveatKind.UNCHECKED, "No text was tried, as none fits in `max_length`.")
            return
        for text in prompts:
            self._check_tokenising(text)
        for text in filter(None, map(self._known, _AWKWARD)):
            try:
                self._check_tokenising(text)
            except DisagreementError as found:
                yield Caveat(CaveatKind.RUNTIME, str(found))
        if isinstance(self.client, TokenClient):
            self._check_generation(self.client, prompts)
        elif isinstance(self.client, BundleClient):
            self._check_scores(self.client, prompts)
            for text in prompts:
                self._check_reply(self.client, text, self._ids(text), as_message=False)
            if chat and self._fits(ids := self.tokenizer.encode(chat)):
                self._check_reply(self.client, _MESSAGE, ids, as_message=True)

    def _prompts(self) -> list[str]:
        """Texts of several lengths that leave room for a reply."""
        ids = self.tokenizer.encode(self._known(_PLAIN * 20))
        if len(set(ids)) < _NEW_TOKENS:  # The tokenizer is not for English.
            drawn = np.random.default_rng(0).integers(self.tokenizer.size, size=max(_PROMPTS))
            ids = self.tokenizer.encode(self.tokenizer.decode(drawn.tolist()).replace("\ufffd", ""))
        room = max(1, self.language.max_length - 2 * self._new_tokens - 2)
        texts = (self.tokenizer.decode(ids[: min(count, room)]).rstrip() for count in _PROMPTS)
        return [text for text in dict.fromkeys(texts) if text and self._fits(self._ids(text))]

    def _check_template(self) -> Generator[Caveat, None, str]:
        """Compares the client's prompt for a first message with the template's, and returns it."""
        tokens = {role: token_named(self.tokenizer.config, role) for role in TOKEN_ROLES}
        own = render(self.tokenizer.chat_template, _MESSAGE, tokens)
        found, start = self.client.render(_MESSAGE), self.tokenizer.start
        token = "" if start is None else self.tokenizer.token(start)
        if found == token + own and not own.startswith(token):
            message = f"The client starts a chat with {token}, and the chat template does not."
            yield Caveat(CaveatKind.RUNTIME, message)
            own = found
        _require("the chat template", found, own)
        sides = self.client.encode(own), self._ids(own)
        spelled, meant = (self.tokenizer.decode(ids, special=True) for ids in sides)
        # Tokenizers that put a space before each text disagree on what follows a special token.
        if spelled != meant and spelled.replace(" ", "") == meant.replace(" ", ""):
            message = f"The client's ids for a chat spell {spelled!r:.300}, not {meant!r:.300}."
            yield Caveat(CaveatKind.RUNTIME, message)
        else:
            _require(f"the ids of {own!r}", *sides)
        return own

    def _check_tokenising(self, text: str) -> None:
        _require(f"the ids of {text[:80]!r}", self.client.encode(text), self._ids(text))
        found, own = (
            self.client.decode(ids := self.tokenizer.encode(text)),
            self.tokenizer.decode(ids),
        )
        # A client that streams its tokens keeps the space that SentencePiece puts before a text.
        _require("decoded ids", own if found == f" {own}" else found, own)

    def _check_generation(self, client: TokenClient, prompts: Sequence[str]) -> None:
        expected = [self._greedy(self._ids(text)) for text in prompts]
        alone = [client.generate([text], self._new_tokens)[0] for text in prompts]
        together = client.generate(prompts, self._new_tokens)
        for how, replies in (("", alone), (" in a padded batch", together)):
            for text, own, found in zip(prompts, expected, replies, strict=True):
                _require(f"the tokens after {text[:80]!r}{how}", found[: len(own)], own)

    def _check_reply(
        self, client: BundleClient, text: str, ids: Sequence[int], as_message: bool
    ) -> None:
        """Compares a reply for as long as it is whole characters, since only text comes back."""

        def is_text(token: int) -> bool:
            piece = self.tokenizer.decode([token])
            return bool(piece) and "\ufffd" not in piece and piece.replace("\n", "").isprintable()

        if own := list(itertools.takewhile(is_text, self._greedy(ids))):
            found = client.reply(text, len(own), as_message).strip()
            _require(f"the reply to {text[:80]!r}", found, self.tokenizer.decode(own).strip())

    def _check_scores(self, client: BundleClient, prompts: Sequence[str]) -> None:
        """Compares the log-probabilities of a few tokens, after each prompt and a second turn."""
        word = prompts[0]
        target = self.tokenizer.decode(self.tokenizer.encode(prompts[-1])[: self._new_tokens])
        for turns in (*([text] for text in prompts), [prompts[-1], word]):
            ids = [*self._ids(turns[0]), *(i for t in turns[1:] for i in self.tokenizer.encode(t))]
            if len(ids) + len(tokens := self.tokenizer.encode(target)) > self.language.max_length:
                continue
            found, logits = client.score(turns, target), self._start(ids)
            for token, score in zip(tokens, found, strict=True):
                own = logits[token] - np.logaddexp.reduce(logits.astype(float))
                if not np.isclose(score, own, rtol=1e-4, atol=self._margin(logits)):
                    _disagree(f"a log-probability after {turns[0][:80]!r}", score, own)
                logits = self._add([token])

    def _greedy(self, ids: Sequence[int]) -> list[int]:
        """The likeliest tokens by the file's logits, up to a tie or a stop token."""
        logits, chosen = self._start(ids), list[int]()
        while len(chosen) < self._new_tokens:
            second, first = np.argsort(logits)[-2:]
            is_tied = not logits[first] - logits[second] > self._margin(logits)
            if is_tied or first in self.language.stop_tokens:
                break
            chosen.append(int(first))
            logits = self._add(chosen[-1:])
        return chosen

    def _margin(self, logits: Array) -> float:
        return max(self.tie * float(logits[~masked(logits)].std()), 4 * self.error)

    def _start(self, ids: Sequence[int]) -> Array:
        self.client.reset()
        return self._add(ids)

    def _add(self, ids: Sequence[int]) -> Array:
        return np.asarray(self.client.call(PREFILL, [np.array(ids, np.int32)])[0])

    def _ids(self, text: str) -> list[int]:
        start = self.tokenizer.start
        return [*(() if start is None else (start,)), *self.tokenizer.encode(text)]

    def _known(self, text: str) -> str:
        """A text as it is, or else without what the tokenizer has no tokens for."""
        known = self.tokenizer.decode(self.tokenizer.encode(text))
        return text if known.lower().split() == text.lower().split() else known

    def _fits(self, ids: Sequence[int]) -> bool:
        return 0 < len(ids) < self.language.max_length - self._new_tokens

    @property
    def _new_tokens(self) -> int:
        return max(1, min(_NEW_TOKENS, self.language.max_length // 4))


def _require(what: str, found: object, expected: object) -> None:
    if found != expected:
        _disagree(what, found, expected)


def _disagree(what: str, found: object, expected: object) -> NoReturn:
    raise DisagreementError(f"For {what}, the client gives {found!r:.300}, not {expected!r:.300}.")
