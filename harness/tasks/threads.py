"""Repeating a trial on several threads, as a runtime runs a file by default.

The trials run on one thread, where no kernel can race.
"""

from __future__ import annotations

import contextlib
import itertools
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from jaxcross.converters.base import Arrays, Converter, Runner
from jaxcross.harness.tasks import loaded
from jaxcross.harness.tasks.attempt import raised
from jaxcross.harness.tasks.specs import CellSpec, CheckedCell
from jaxcross.harness.verdicts import repeats
from jaxcross.harness.verdicts.judge import judge
from jaxcross.harness.verdicts.reference import Expectation, Reference
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import Caveat, CaveatKind, Status
from jaxcross.reports.words import count

# A runtime's default is a thread for each core. A fixed number gives one verdict on every machine.
THREADS = 4
_LEAST_CALLS, _MOST_CALLS = 2, 200
# Of the calling thread's own time. Races are mostly in scatters, so those get longer.
_SECONDS, _SECONDS_WITH_SCATTERS = 0.05, 0.5
_LEAST_SHARED = 2**12  # No runtime shares a trial of fewer elements among threads for long.
_WAITING = 4  # How many times as long it may take by the clock, as when the runtime is remote.

Call = Callable[[Expectation], Arrays]


@dataclass(frozen=True)
class Repeat:
    """A trial to repeat.

    Attributes:
        reference: Holds that one trial.
        first: What the file gave on it before. None for a trial that JAX has not run, whose calls
            are only compared with each other.
        scatters: Whether the program has a scatter whose updates may collide.
    """

    reference: Reference
    first: Arrays | None
    scatters: bool


@dataclass(frozen=True)
class Difference:
    """The worst call of a repeated trial.

    Attributes:
        opening: Says how often it differed, and on how many threads.
        doubted: The trial and the call's outputs, if JAX's second opinion could clear them.
    """

    opening: str
    fault: str
    doubted: tuple[Reference, Arrays] | None = None


@dataclass(frozen=True)
class Doubts:
    """The differences that wait for the review, and whether the trials themselves passed."""

    differences: Sequence[Difference]
    trials_passed: bool


def doubts_file(spec: CellSpec) -> Path:
    """Where a cell's `Doubts` wait for the review."""
    return spec.folder / "doubts-threads.pickle"


def repeat_trial(
    spec: CellSpec, converter: Converter, runner: Runner, checked: CheckedCell
) -> CheckedCell:
    """Repeats the largest trial of a row with no state. The runner may be closed afterwards."""
    reference, beyond = loaded.load_reference(spec.row), loaded.load_beyond(spec.row)
    largest = reference.only([largest_of(reference.trials)])

    def calling(run: Runner) -> Call:
        return lambda trial: [np.asarray(y).copy() for y in run([x.copy() for x in trial.inputs])]

    def reopen(threads: int) -> Call:
        reset_threads(converter, threads)
        return calling(converter.load(spec.artifact_dir))

    trials = [(largest, beyond.scatters)]
    if beyond.crowded and converter.takes_threads:
        crowded = Expectation(beyond.crowded.label, beyond.crowded.inputs, (), ())
        trials.append((replace(reference, trials=[crowded]), True))
    return repeated(spec, converter, checked, trials, calling(runner), reopen)


def largest_of(trials: Sequence[Expectation]) -> int:
    """The index of the trial with the most elements. Of equals the last, which was drawn."""
    return max(reversed(range(len(trials))), key=lambda index: _size(trials[index]))


def _size(trial: Expectation) -> int:
    return sum(x.size for x in (*trial.inputs, *trial.outputs))


def reset_threads(converter: Converter, threads: int) -> None:
    """Frees what a converter has loaded, so that it can load its files on other threads."""
    converter.close()
    object.__setattr__(converter, "threads", threads)  # It may be a frozen dataclass.


def repeated(
    spec: CellSpec,
    converter: Converter,
    checked: CheckedCell,
    trials: Sequence[tuple[Reference, bool]],
    call: Call,
    reopen: Callable[[int], Call],
) -> CheckedCell:
    """The cell once each trial has been repeated.

    Args:
        trials: Each in a reference of its own, with whether its program has colliding scatters.
        call: Runs the file as it is loaded now.
        reopen: Loads it again, on that many threads.
    """
    threads = max(THREADS, spec.column.threads) if converter.takes_threads else None
    how = f"on {threads} threads" if threads else "repeatedly"
    differences = []
    try:
        stage(f"running a trial {how}", spec.timeout)
        planned = [
            Repeat(each, call(each.trials[0]) if each.trials[0].outputs else None, scatters)
            for each, scatters in trials
        ]
        try:
            call = reopen(threads) if threads else call
        except Exception as error:
            cause = raised(converter, Status.RUN_ERROR, error, spec.artifact_dir).message
            return _unchecked(checked, f"The file was not run {how}, as it did not load. {cause}")
        for repeat in planned:
            stage(f"running {repeat.reference.trials[0].label} {how}")
            if found := _difference(repeat, call, how, converter.min_snr_db is not None):
                differences.append(found)
    except Exception as error:
        context = f"When a trial is run {how}: "
        failed = raised(converter, Status.RUN_ERROR, error, spec.artifact_dir, context)
        return _failed(checked, failed.status, failed.message, failed.traceback)
    finally:
        object.__setattr__(converter, "threads", spec.column.threads)
    return _with_differences(spec, checked, differences)


def _with_differences(
    spec: CellSpec, checked: CheckedCell, differences: Sequence[Difference]
) -> CheckedCell:
    for each in differences:
        if each.doubted is None:
            return _failed(checked, Status.MISMATCH, each.opening + each.fault)
    if not differences:
        return checked
    result, passed = checked.result, checked.result.status is Status.PASS
    doubts_file(spec).write_bytes(pickle.dumps(Doubts(differences, passed)))
    if passed:
        message = differences[0].opening + differences[0].fault
        result = replace(result, status=Status.MISMATCH, message=message)
    return replace(checked, result=result, needs_review=True)


def _failed(checked: CheckedCell, status: Status, message: str, trace: str = "") -> CheckedCell:
    result = replace(checked.result, status=status, message=message, traceback=trace, caveats=())
    return CheckedCell(replace(result, accuracy=None, metric=None, worst_elements=()))


def _unchecked(checked: CheckedCell, message: str) -> CheckedCell:
    remedy = "A converter's `load` must work again after its `close`."
    caveats = (*checked.result.caveats, Caveat(CaveatKind.UNCHECKED, f"{message}\n{remedy}"))
    return replace(checked, result=replace(checked.result, caveats=caveats))


def _difference(repeat: Repeat, call: Call, how: str, is_lossy: bool) -> Difference | None:
    """Calls the file many times. Most calls repeat the bits of an earlier one, and cost little."""
    reference, trial = repeat.reference, repeat.reference.trials[0]
    against_jax = repeat.first is not None and not is_lossy
    cleared, settled = repeat.first, None
    faults: list[tuple[float, str, Arrays | None]] = []
    calls = 0
    may_race = repeat.scatters and _size(trial) >= _LEAST_SHARED
    with _preempting() if may_race else contextlib.nullcontext():
        for _ in _turns(_SECONDS_WITH_SCATTERS if may_race else _SECONDS):
            outputs, calls = call(trial), calls + 1
            settled = settled or outputs
            if cleared is not None and repeats.same_bits(outputs, cleared):
                continue
            if against_jax:
                verdict = judge(reference, [outputs])
                ratio = (verdict.accuracy and verdict.accuracy.error_ratio) or np.inf
                fault, doubted = verdict.fault, outputs if verdict.may_be_rounding else None
            else:
                fault = repeats.unlike(reference, settled, outputs)
                if repeat.first is not None:
                    fault = fault or repeats.noisier(reference, repeat.first, outputs)
                ratio, doubted = np.inf, None
            if not fault:
                cleared = outputs
                continue
            faults.append((ratio, fault, doubted))
            if doubted is None or len(faults) == 8:  # Enough to know how far it goes.
                break
    if not faults:
        return None
    _, fault, doubted = max(faults, key=lambda each: (each[2] is None, each[0]))
    opening = f"Run {how}, the file went wrong in {len(faults)} of {count(calls, 'call')}. "
    return Difference(opening, fault, None if doubted is None else (reference, doubted))


def _turns(seconds: float) -> Iterator[int]:
    """Goes by this thread's own time, so that a busy machine makes no fewer calls."""
    own, clock = time.thread_time() + seconds, time.monotonic() + _WAITING * seconds
    return itertools.takewhile(
        lambda turn: turn < _LEAST_CALLS or (time.thread_time() < own and time.monotonic() < clock),
        range(_MOST_CALLS),
    )


@contextlib.contextmanager
def _preempting() -> Iterator[None]:
    """Wakes other threads often, so that the runtime's are interleaved even on a single core."""
    done = threading.Event()

    def doze() -> None:
        while not done.is_set():
            time.sleep(5e-5)

    threads = [threading.Thread(target=doze, daemon=True) for _ in range(2)]
    try:
        for thread in threads:
            thread.start()
        yield
    finally:
        done.set()
