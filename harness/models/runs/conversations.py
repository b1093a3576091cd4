"""The runs of a language model. What each call must give is what the user's own function gives."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import jax
import numpy as np

from jaxcross.harness.models.decoder.checking import Checker, conversations
from jaxcross.harness.models.decoder.language import DECODE, PREFILL, DerivedModel
from jaxcross.harness.models.runs.recording import RunBuilder
from jaxcross.harness.models.runs.scripts import Script
from jaxcross.harness.models.runs.texts import PASSAGE, generated_passages
from jaxcross.harness.models.trials import Purpose
from jaxcross.harness.verdicts.runs import Run
from jaxcross.harness.verdicts.tolerance import Array, tolerances

_CALIBRATION_PASSAGES = 16
_CHUNK = 512  # The most tokens of a passage that one call takes.
_PROMPT_SHARE = 3  # A passage's prompt is a third of it, and the rest is decoded token by token.


class Conversations(Script):
    """Trials are random tokens. Lossy files are calibrated and judged on passages of text."""

    is_given = False  # The user's text makes further runs, and no trials.
    has_real_inputs = has_real_calibration = True

    def trials(self) -> list[Run]:
        language, runs = self._language, []
        checker, rng = self._checker, self.recorder.choosers[PREFILL].outline.generator()
        planned = conversations(language.model.max_length, max(2, self.count - 1))
        if self.recorder.lossy_only:  # The passage that ends at `max_length` serves as the last.
            del planned[-1]
        for number, sizes in enumerate(planned, 1):
            self.recorder.say(f"running trial {number}")
            builder = RunBuilder(self.model, f"trial {number}")
            for turn in checker.turns(language.drawn(rng, sum(sizes)), sizes):
                entry = DECODE if builder.run.steps and len(turn.tokens) == 1 else PREFILL
                call = builder.next_call(entry, [turn.tokens], typical=False)
                builder.add(call, [turn.logits, *map(np.asarray, jax.tree.leaves(turn.state))])
            runs.append(builder.run)
        checker.check_padding(rng)
        return runs

    def calibration(self) -> list[Run]:
        runs = []
        for number, text in enumerate(self._passages[Purpose.CALIBRATION], 1):
            builder = RunBuilder(self.model, f"calibration run {number}")
            if self.recorder.clients_only:  # JAX need not fill a cache that nothing reads.
                builder.run.add(builder.next_call(PREFILL, [text[:-1]]), (), ())
            else:
                self.recorder.call(builder, PREFILL, [text[:-1]])
                self.recorder.call(builder, DECODE, [text[-1:]])
            runs.append(builder.run)
        return runs

    def further(self, purpose: Purpose, first: Run, seen: set[str]) -> Iterator[Run]:
        left = self._samples
        for number, text in enumerate(self._passages[purpose], 1):
            label = f"{'tuning ' if purpose is Purpose.TUNING else ''}passage {number}"
            self.recorder.say(f"running {label}")
            is_late = number == 1 and purpose is Purpose.VERDICT
            yield (run := self._continued(label, text, is_late))
            if (left := left - len(run.steps)) <= 0:
                return

    def _continued(self, label: str, passage: Array, is_late: bool) -> Run:
        """A run that decodes a passage from its prompt on. No state is recorded.

        Args:
            is_late: Whether other passages come first, so that this one ends at `max_length`.
        """
        others = np.concatenate([*self._passages[Purpose.CALIBRATION], passage])
        before = np.resize(others, self._language.model.max_length - len(passage) if is_late else 0)
        text = np.concatenate([before, passage])
        prompt = len(before) + math.ceil(len(passage) / _PROMPT_SHARE)
        ends = [*range(_CHUNK, prompt, _CHUNK), *range(prompt, len(text) + 1)]
        builder = RunBuilder(self.model, label, False)
        logits, pooled = self._language.forward.logits(text, [end - 1 for end in ends])
        if is_late and self.recorder.lossy_only:
            self._checker.check_longest(text, pooled)
        for (start, end), own in zip(itertools.pairwise([0, *ends]), logits, strict=True):
            call = builder.next_call(PREFILL if end <= prompt else DECODE, [text[start:end]])
            builder.run.add(replace(call, outputs=[own], tolerances=tolerances([own])), (), ())
        return builder.run

    @property
    def _language(self) -> DerivedModel:
        assert self.model.language
        return self.model.language

    @functools.cached_property
    def _checker(self) -> Checker:
        return Checker(self._language)

    @property
    def _samples(self) -> int:
        assert self.model.harness.metric
        return self.model.harness.metric.samples

    @functools.cached_property
    def _passages(self) -> dict[Purpose, list[Array]]:
        """The passages for each purpose. None serves two."""
        outline = self.recorder.choosers[PREFILL].outline
        if outline.is_given:
            plans = [plan for plan, *_ in outline.plans if plan.batch]
            return {
                Purpose.CALIBRATION: [x[0] for x in outline.calibration[:_CALIBRATION_PASSAGES]],
                Purpose.VERDICT: [
                    p.batch.inputs[0] for p in plans if p.batch and p.after_calibration
                ],
                Purpose.TUNING: [p.batch.inputs[0] for p in plans if p.batch and p.tunes],
            }
        self.recorder.say("generating text")
        length = min(PASSAGE, self._language.model.max_length)
        count = math.ceil(self._samples / (length - length // _PROMPT_SHARE))
        texts = generated_passages(self._language, _CALIBRATION_PASSAGES + 2 * count)
        own, rest = texts[:_CALIBRATION_PASSAGES], texts[_CALIBRATION_PASSAGES:]
        return {Purpose.CALIBRATION: own, Purpose.VERDICT: rest[::2], Purpose.TUNING: rest[1::2]}
