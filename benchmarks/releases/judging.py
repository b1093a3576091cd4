"""Runs a file in one release, and says whether it was right, refused or wrong."""

from __future__ import annotations

import enum
import hashlib
import json
import math
import threading
from dataclasses import dataclass
from pathlib import Path

from benchmarks.releases.files import File, column_of
from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.converters.runtimes.remote.server import RemoteError
from jaxcross.converters.stateful import PLAIN
from jaxcross.harness.tasks.conversion import PlacedError, RunnerSession, replay
from jaxcross.harness.verdicts.judge import pairs_of
from jaxcross.harness.verdicts.lossy import signal_to_noise
from jaxcross.harness.verdicts.replays import Replayed
from jaxcross.harness.verdicts.runs import Run, Suite
from jaxcross.harness.verdicts.tolerance import is_float
from jaxcross.harness.verdicts.wording import wrong_form

_MOST_SECONDS = 60
_LEEWAY_DB = 6.0  # Releases round a quantised layer's input and result in their own ways.
_LOWEST_FLOOR_DB = 11.0  # That of int4, the coarsest precision.


class Outcome(enum.StrEnum):
    RIGHT = "right"
    REFUSED = "refused"  # With an error, as the file loads.
    FAILS = "fails"  # With an error at a call, a crash or a hang.
    WRONG = "wrong"


@dataclass(frozen=True)
class Place:
    """A release of a format's runtime. Only LiteRT can run without XNNPACK."""

    format: str
    release: str  # Empty for the installed one.
    xnnpack: bool = True

    def __str__(self) -> str:
        return f"{self.format}@{self.release}{'' if self.xnnpack else ' without XNNPACK'}"

    def converter(self) -> ColumnConverter:
        """A column that loads files in this release."""
        options = {} if self.xnnpack else {"xnnpack": False}
        converter = ColumnConverter(column_of(self.format, release=self.release), options)
        converter.threads = 1
        return converter


class Judge:
    """Judges files, and logs each outcome so that no file is run twice in one place."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._log = folder, folder / "outcomes.jsonl"
        lines = self._log.read_text().splitlines() if self._log.exists() else []
        self._known = {key: (Outcome(word), why) for key, word, why in map(json.loads, lines)}
        self._newest: dict[str, float] = {}
        self._by_answers: dict[tuple[str, bytes], tuple[Outcome, str]] = {}

    def outcome(self, file: File, digest: str, trials: Suite, place: Place) -> tuple[Outcome, str]:
        """The outcome of `file`, or of its release's own, with its reason."""
        if (key := f"{digest} {place}") not in self._known:
            self._known[key] = self._judged(file, digest, trials, place)
            with self._log.open("a") as log:
                log.write(json.dumps([key, *self._known[key]]) + "\n")
        return self._known[key]

    def _judged(self, file: File, digest: str, trials: Suite, place: Place) -> tuple[Outcome, str]:
        converter = place.converter()
        server = converter.host.server()
        watchdog = threading.Timer(_MOST_SECONDS, server.process.kill)
        watchdog.start()
        try:
            replayed = self._replayed(converter, digest, trials)
        except PlacedError as error:
            return Outcome.FAILS, str(error.__cause__)[:300]
        except RemoteError as error:
            return Outcome.REFUSED if server.alive else Outcome.FAILS, str(error)[:300]
        finally:
            watchdog.cancel()
        if (key := (digest, _digest_of(replayed))) not in self._by_answers:
            self._by_answers[key] = self._compared(
                file, digest, replayed
            )  # Most releases answer alike.
        return self._by_answers[key]

    def _compared(self, file: File, digest: str, replayed: Replayed) -> tuple[Outcome, str]:
        if file.variant == "float32":
            verdict = replayed.verdict()
            return Outcome.WRONG if verdict.fault else Outcome.RIGHT, verdict.message[:300]
        found = _decibels(_without_flips(replayed))
        floor = self._in_newest(file.format, file.digest, replayed.suite) - _LEEWAY_DB
        if found < floor:  # The file of a release's own column may be coarser in every release.
            own = self._in_newest(file.format, digest, replayed.suite) - _LEEWAY_DB
            floor = min(floor, max(own, _LOWEST_FLOOR_DB))
        reason = f"It has {found:.1f} dB, and must have {floor:.1f}."
        return Outcome.RIGHT if found >= floor else Outcome.WRONG, reason

    def _in_newest(self, format: str, digest: str, trials: Suite) -> float:
        """A lossy file's signal-to-noise ratio in the installed runtime, up to 60 dB."""
        if digest not in self._newest:
            replayed = self._replayed(Place(format, "").converter(), digest, trials)
            self._newest[digest] = min(_decibels(replayed), 60.0)
        return self._newest[digest]

    def _replayed(self, converter: ColumnConverter, digest: str, trials: Suite) -> Replayed:
        try:
            file = converter.load(self._folder / digest)
            session = RunnerSession({PLAIN: file}, ()) if file.layout.is_plain else file
            return Replayed(trials, [replay(session, run) for run in trials.runs])
        finally:
            converter.close()


def _digest_of(replayed: Replayed) -> bytes:
    """A digest of all the outputs and states that a file gave."""
    digest = hashlib.blake2b()
    for run in replayed.replays:
        written = (x for writes in run.writes for w in writes for x in (w.values, w.places))
        for x in (*run.initial, *(y for step in run.steps for y in step.outputs), *written):
            digest.update(b"" if x is None else f"{x.dtype}{x.shape}".encode() + x.tobytes())
    return digest.digest()


def _without_flips(replayed: Replayed) -> Replayed:
    """Leaves out the trials whose integers differ from JAX's, if they are fewer than half.

    A rounding can flip a token that the model draws, and all that follows then differs.
    """

    def agrees(run: Run, found: Run) -> bool:
        calls = zip(run.steps, found.steps, strict=False)
        pairs = (pair for x, y in calls for pair in zip(x.outputs, y.outputs, strict=False))
        return all(is_float(x.dtype) or x.shape != y.shape or (x == y).all() for x, y in pairs)

    kept = replayed.only(agrees)
    return kept if 2 * len(kept.replays) > len(replayed.replays) else replayed


def _decibels(replayed: Replayed) -> float:
    """The signal-to-noise ratio of the worst float output in the worst call."""
    ratios = [math.inf]
    for reference, calls in replayed.by_entry():
        if any(wrong_form(reference, call.expected, call.found) for call in calls):
            return -math.inf
        pairs = pairs_of(reference, [call.found for call in calls])
        floats = [pair for pair in pairs if is_float(pair.expected.dtype)]
        if any(pair.unequal.any() for pair in floats):
            return -math.inf
        ratios += signal_to_noise(floats)
    return min(ratios)
