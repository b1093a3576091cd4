"""Repeating each entry point's largest call on several threads, as a runtime runs by default.

The trials run on one thread, where no kernel can race.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.loaders.session import Session
from jaxcross.harness.tasks.attempt import raised, with_failure
from jaxcross.harness.tasks.conversion import Conversion, call
from jaxcross.harness.tasks.doubts import save_doubt
from jaxcross.harness.tasks.row_store import LoadedRow
from jaxcross.harness.tasks.specs import CellSpec, Check, CheckedCell
from jaxcross.harness.verdicts import repeats
from jaxcross.harness.verdicts.judge import Verdict, judge
from jaxcross.harness.verdicts.reference import Expectation, Reference
from jaxcross.harness.verdicts.replays import Replayed
from jaxcross.harness.verdicts.runs import Run, Suite
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import Caveat, CaveatKind, Status
from jaxcross.reports.words import count

# A runtime's default is a thread for each core. A fixed number gives one verdict on every machine.
THREADS = 4
_LEAST_CALLS, _MOST_CALLS = 2, 200
_MOST_FAULTS = 8  # Enough to know how far a race goes.
# The calling thread's CPU time for repeating a call. Most races are in scatters, which get longer.
_SECONDS, _SECONDS_WITH_SCATTERS = 0.05, 0.5
_LEAST_SHARED = 2**12  # No runtime shares a trial of fewer elements among threads for long.
_WAITING = 4  # Repeating may take this many times as long by the clock, as in a remote runtime.


@dataclass(frozen=True)
class _Repeat:
    """A call to repeat, from JAX's state.

    Attributes:
        run: Holds that one call.
        reference: The same call, with the state among its inputs and outputs.
        first: What the file gave on it before. None for a call that JAX has not run, whose repeats
            are only compared with each other.
        scatters: Whether the entry point has a scatter whose updates may collide.
    """

    run: Run
    reference: Reference
    first: Arrays | None
    scatters: bool


@dataclass(frozen=True)
class _WorstCall:
    """The worst call of a repeat. `opening` says how often it differed, and on how many threads."""

    opening: str
    verdict: Verdict
    run: Run
    results: Arrays


def repeat_calls(
    spec: CellSpec, row: LoadedRow, conversion: Conversion, session: Session, checked: CheckedCell
) -> CheckedCell:
    """The cell once the calls have been repeated. The session may be closed afterwards."""
    converter, folder = conversion.converter, spec.artifact_dir
    threads = max(THREADS, spec.column.threads) if converter.takes_threads else None
    how = f"on {threads} threads" if threads else "repeatedly"
    is_lossy = converter.min_snr_db is not None
    try:
        stage(f"running a trial {how}", spec.timeout)
        planned = list(_planned(row, session, converter.takes_threads))
        try:
            session = conversion.load_again(folder, threads) if threads else session
        except Exception as error:
            cause = raised(converter, Status.RUN_ERROR, error, folder).message
            return _unchecked(checked, f"The file was not run {how}, as it did not load. {cause}")
        found = [worst for each in planned if (worst := _worst_call(each, session, how, is_lossy))]
    except Exception as error:
        failed = raised(converter, Status.RUN_ERROR, error, folder, f"When a trial is run {how}: ")
        return CheckedCell(with_failure(checked.result, failed))
    return _with_differences(spec, row.reference.trials, checked, found)


def _planned(row: LoadedRow, session: Session, with_large: bool) -> Iterator[_Repeat]:
    trials = row.reference.trials
    for entry in trials.references():
        # Among equally large calls the last is taken, since its inputs were drawn.
        run, index = max(list(trials.calls(entry))[::-1], key=lambda at: _size(at[0].steps[at[1]]))
        single = run.single_call(index)
        first = _results(session, single)
        yield _Repeat(single, trials.flat_reference(single), first, entry in row.extra.scatters)
    for step in row.extra.large_calls if with_large else ():
        single = Run(step.label, row.model.state, [step], [[]])
        yield _Repeat(single, trials.flat_reference(single), None, scatters=True)


def _size(trial: Expectation) -> int:
    return sum(x.size for x in (*trial.inputs, *trial.outputs))


def _results(session: Session, single: Run) -> Arrays:
    """Makes a run's one call, and returns its outputs followed by the state."""
    session.set_state([leaf.copy() for leaf in single.initial])
    return [*call(session, single.steps[0].entry, single.steps[0].inputs), *session.get_state()]


def _with_differences(
    spec: CellSpec, trials: Suite, checked: CheckedCell, found: Sequence[_WorstCall]
) -> CheckedCell:
    """Fails the cell, for good or, if every difference may be rounding, until the review."""
    if not found:
        return checked
    worst = next((each for each in found if not each.verdict.may_be_rounding), found[0])
    message, fault = worst.opening + worst.verdict.message, worst.verdict.fault
    failed = replace(checked.result, status=Status.MISMATCH, message=message, fault=fault)
    if not worst.verdict.may_be_rounding:
        return CheckedCell(with_failure(checked.result, failed))
    doubts = list(checked.doubts)
    for each in found:
        evidence = Replayed(trials.with_runs([each.run]), [each.run.answered(each.results)])
        doubts.append(save_doubt(spec, Check.THREADS, [evidence], each.opening))
    result = failed if checked.result.status is Status.PASS else checked.result
    return replace(checked, result=result, doubts=tuple(doubts))


def _unchecked(checked: CheckedCell, message: str) -> CheckedCell:
    remedy = "A converter's `load` must work again after its `close`."
    caveats = (*checked.result.caveats, Caveat(CaveatKind.UNCHECKED, f"{message}\n{remedy}"))
    return replace(checked, result=replace(checked.result, caveats=caveats))


def _worst_call(repeat: _Repeat, session: Session, how: str, is_lossy: bool) -> _WorstCall | None:
    """Calls the file many times. Most calls repeat the bits of an earlier one, and cost little."""
    stage(f"running {repeat.run.label} {how}")
    cleared, earliest, calls = repeat.first, None, 0
    faults: list[tuple[Verdict, Arrays]] = []
    may_race = repeat.scatters and _size(repeat.reference.trials[0]) >= _LEAST_SHARED
    with _preempting() if may_race else contextlib.nullcontext():
        for _ in _turns(_SECONDS_WITH_SCATTERS if may_race else _SECONDS):
            results, calls = _results(session, repeat.run), calls + 1
            earliest = earliest or results
            if cleared is not None and repeats.same_bits(results, cleared):
                continue
            if not (verdict := _judged(repeat, earliest, results, is_lossy)).fault:
                cleared = results
                continue
            faults.append((verdict, results))
            if not verdict.may_be_rounding or len(faults) == _MOST_FAULTS:
                break
    if not faults:
        return None
    verdict, results = max(faults, key=lambda each: _gravity(each[0]))
    opening = f"Run {how}, the file went wrong in {len(faults)} of {count(calls, 'call')}. "
    return _WorstCall(opening, verdict, repeat.run, results)


def _judged(repeat: _Repeat, earliest: Arrays, results: Arrays, is_lossy: bool) -> Verdict:
    """Compares a call with JAX or, where JAX cannot decide, with the file's own earlier calls."""
    if repeat.first is not None and not is_lossy:
        return judge(repeat.reference, [results])
    fault = repeats.unlike(repeat.reference, earliest, results)
    if repeat.first is not None:
        fault = fault or repeats.noisier(repeat.reference, repeat.first, results)
    return Verdict(fault)


def _gravity(verdict: Verdict) -> tuple[bool, float]:
    ratio = verdict.accuracy.error_ratio if verdict.accuracy else None
    return not verdict.may_be_rounding, ratio or np.inf


def _turns(seconds: float) -> Iterator[int]:
    """Counts calls for some seconds of this thread's CPU time, however busy the machine is."""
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
