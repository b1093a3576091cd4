"""Runs a file in one release, and says whether it was right, refused or wrong."""

from __future__ import annotations

import enum
import json
import math
import threading
from dataclasses import dataclass
from pathlib import Path

from benchmarks.releases.files import File, converter_for
from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.converters.runtimes.remote.server import RemoteError
from jaxcross.converters.stateful import PLAIN
from jaxcross.harness.tasks.conversion import PlacedError, RunnerSession, replay
from jaxcross.harness.verdicts.judge import pairs_of
from jaxcross.harness.verdicts.lossy import signal_to_noise
from jaxcross.harness.verdicts.replays import Replayed
from jaxcross.harness.verdicts.runs import Suite
from jaxcross.harness.verdicts.tolerance import is_float
from jaxcross.harness.verdicts.wording import wrong_form

_MOST_SECONDS = 30
_LEEWAY_DB = 6.0  # Releases round a quantised layer's input and result in their own ways.


class Outcome(enum.StrEnum):
    RIGHT = "right"
    REFUSED = "refused"  # With an error, as the file loads.
    FAILS = "fails"  # With an error at a call, a crash or a hang.
    WRONG = "wrong"


@dataclass(frozen=True)
class Place:
    """A release of a format's runtime. Only LiteRT can run without XNNPACK."""

    format: str
    release: str
    xnnpack: bool = True

    def __str__(self) -> str:
        return f"{self.format}@{self.release}{'' if self.xnnpack else ' without XNNPACK'}"

    def converter(self) -> ColumnConverter:
        """A column that loads files in this release."""
        options = {} if self.xnnpack else {"xnnpack": False}
        return converter_for(self.format, "float32", self.release, **options)


class Judge:
    """Judges files, and logs each outcome so that no file is run twice in one place."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._log = folder, folder / "outcomes.jsonl"
        lines = self._log.read_text().splitlines() if self._log.exists() else []
        self._known = {key: (Outcome(word), why) for key, word, why in map(json.loads, lines)}
        self._floors: dict[str, float] = {}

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
        if file.variant == "float32":
            verdict = replayed.verdict()
            return Outcome.WRONG if verdict.fault else Outcome.RIGHT, verdict.message[:300]
        found, floor = _decibels(replayed), self._floor(file, trials)
        reason = f"It has {found:.1f} dB, and must have {floor:.1f}."
        return Outcome.RIGHT if found >= floor else Outcome.WRONG, reason

    def _floor(self, file: File, trials: Suite) -> float:
        """A lossy file may be a little worse than the usual one is in the installed runtime."""
        if file.digest not in self._floors:
            usual = self._replayed(converter_for(file.format, file.variant), file.digest, trials)
            self._floors[file.digest] = min(_decibels(usual), 60.0) - _LEEWAY_DB
        return self._floors[file.digest]

    def _replayed(self, converter: ColumnConverter, digest: str, trials: Suite) -> Replayed:
        try:
            file = converter.load(self._folder / digest)
            session = RunnerSession({PLAIN: file}, ()) if file.layout.is_plain else file
            return Replayed(trials, [replay(session, run) for run in trials.runs])
        finally:
            converter.close()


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
