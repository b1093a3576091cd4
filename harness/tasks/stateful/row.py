"""JAX's own work on a stateful row, and what workers hold of it.

A scenario is code that no digest covers. So it is run when the row is traced, and the cache is
keyed on the calls that it made.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.stateful import StatefulProgram
from jaxcross.harness.digests import digest_of
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models import store
from jaxcross.harness.models.fingerprint import digest_arrays, fingerprint
from jaxcross.harness.models.held_out import share_for_noise
from jaxcross.harness.models.jaxprs.derived import derived_outputs
from jaxcross.harness.models.jaxprs.structure import colliding_scatters
from jaxcross.harness.models.scoring import Scorer, UnfitMetricError
from jaxcross.harness.models.stateful.flat import FlatStateful
from jaxcross.harness.models.stateful.long_runs import long_run
from jaxcross.harness.models.stateful.recording import Recorder
from jaxcross.harness.models.trials import Purpose, calibration_generator, checked_calibration
from jaxcross.harness.tasks.identity import identify_row_by, tensors
from jaxcross.harness.tasks.specs import RowSpec, TracedRow
from jaxcross.harness.tracebacks import is_users_file
from jaxcross.harness.verdicts.history import History
from jaxcross.harness.verdicts.reference import Expectation
from jaxcross.harness.verdicts.steps import Rules
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import Signature
from jaxcross.reports.words import count

_LOSSY_FILE = "lossy_runs.pickle"
# Calibration takes some whole runs, and the first calls of more. Of each it sees at most 16 calls.
_WHOLE_RUNS, _SHORT_RUNS, _SHORT, _CALLS_A_RUN = 2, 22, 3, 16
_MOST_FURTHER_RUNS = 32


@dataclass(frozen=True)
class Runs:
    """A row's trials.

    Attributes:
        derived: Each entry point's integer outputs that come from floats.
        scatters: The entry points that have a scatter whose updates may collide.
        unchecked: For each check that the trials could not make, the message of its caveat.
    """

    rules: Rules
    trials: Sequence[History]
    derived: dict[str, frozenset[int]]
    uncalled: tuple[str, ...]
    scatters: frozenset[str] = frozenset()
    unchecked: tuple[str, ...] = ()


@dataclass(frozen=True)
class LossyRuns:
    """The further runs of a row that has a lossy column. `long` has one for each entry point."""

    calibration: Sequence[History] = ()
    verdict: Sequence[History] = ()
    tuning: Sequence[History] = ()
    judged_on_calibration: bool = False
    long: Sequence[History] = ()


def trace(spec: RowSpec, model: FlatStateful) -> TracedRow:
    """Traces each entry point, and records the trials."""
    if spec.inputs is not None or spec.registered != spec.model.example:
        what = "--inputs" if spec.inputs else "variants"
        raise UsageError(
            f"{spec.model.example} is stateful, and takes no {what}. Its scenario gives the "
            "inputs, and each entry point has its own `polymorphic_shapes`."
        )
    recorder = _recorder(model, spec.registered)
    programs, names = model.program(spec.registered).entries, list(model.entries)
    jaxprs = {n: jax.make_jaxpr(p.apply)(p.weights, *p.input_specs) for n, p in programs.items()}
    prints = list(map(fingerprint, jaxprs.values()))
    paths = {name: model.output_paths(name) for name in names}
    if not (model.state or any(paths.values())):
        raise ValueError("The model returns no array, so there is nothing to compare.")
    numbers = range(1, spec.trials + 1)
    trials = [recorder.record(f"trial {n}", _generator(spec, Purpose.TRIALS, n)) for n in numbers]
    uncalled = [n for n in names if all(s.entry != n for run in trials for s in run.steps)]
    derived = {n: derived_outputs(jaxprs[n]) & set(range(len(paths[n]))) for n in names}
    rules = Rules(paths, model.state_paths, model.harness.rtol, model.harness.atol)
    scatters = frozenset(name for name in names if colliding_scatters(jaxprs[name]))
    runs = Runs(rules, trials, derived, tuple(uncalled), scatters, recorder.unchecked())
    store.save(runs, spec.runs_file)

    own = {name: model.own_tensors(spec.registered, name) for name in names}
    inputs, outputs = (
        tuple(x for name in names for x in tensors(*own[name][side], prefix=name))
        for side in (0, 1)
    )
    state = tensors(model.state_paths, model.state)
    signature = Signature((*inputs, *state), (*outputs, *state))
    digests = [each.digest for each in prints]
    files = tuple({file: None for each in prints for file in each.files if is_users_file(file)})
    digest = digest_of(
        (spec.registered, digests, signature, rules, model.harness.scenario is None),
        [(p.constraints, p.names(), p.weight_paths) for p in programs.values()],
        (list(map(_digest, trials)), digest_arrays(model.state)),
    )
    return TracedRow(
        _labels(trials),
        digest if all(digests) else None,
        sum(each.operations for each in prints),
        files,
        sum(each.constant_bytes for each in prints),
        identify_row_by(spec, signature, files),
        caches_lossy=False,
    )


def compute_reference(spec: RowSpec, model: FlatStateful) -> tuple[str, ...]:
    """Records what lossy columns need. The trials are there already."""
    runs = load_runs(spec)
    if spec.lossy:
        recorder, metric = _recorder(model, spec.registered), model.harness.metric
        calibration = calibration_runs(recorder)
        scorer = Scorer.of_stateful(model, metric) if metric else None
        if scorer and scorer.needs_labels:
            raise UsageError("A stateful model has no labels. Choose a metric against JAX.")
        seen = {_digest(run, _SHORT) for run in calibration}
        flatters = all(_digest(run, _SHORT) in seen for run in runs.trials)
        seen |= {_digest(run, _SHORT) for run in runs.trials}

        def further(purpose: Purpose, known: Sequence[History]) -> Iterator[History]:
            steps = [step for run in known for step in run.steps]
            for number in range(1, _MOST_FURTHER_RUNS):
                if steps and _are_enough(steps, scorer, runs):
                    return
                run = recorder.record(f"further run {number}", _generator(spec, purpose, number))
                if _digest(run, _SHORT) in seen:
                    return
                seen.add(_digest(run, _SHORT))
                steps += run.steps
                yield run

        verdict = list(further(Purpose.VERDICT, runs.trials))
        tuning = list(further(Purpose.TUNING, [])) if scorer and spec.tunes else []
        long = [
            long_run(recorder, entry, _generator(spec, Purpose.LONG_RUN, number))
            for number, (entry, paths) in enumerate(runs.rules.outputs.items())
            if paths and model.state and not model.harness.scenario
        ]
        further_runs = LossyRuns(calibration, verdict, tuning, flatters, long)
        store.save(further_runs, spec.folder / _LOSSY_FILE)
    return _labels(runs.trials)


def _are_enough(steps: Sequence[Expectation], scorer: Scorer | None, runs: Runs) -> bool:
    """Whether these calls show each output's noise, and give the metric its samples."""
    shares = defaultdict[str, float](float)
    for step in steps:
        shares[step.entry] += share_for_noise(step, runs.derived[step.entry])
    if scorer is None or min(shares.values()) < 1:
        return min(shares.values()) >= 1
    try:
        return scorer.result((s, s.outputs) for s in steps).samples >= scorer.metric.samples
    except UnfitMetricError:  # Each lossy cell meets it again, and reports it.
        return True


def calibration_runs(recorder: Recorder) -> list[History]:
    """They are the same for every seed."""
    lengths = [None] * _WHOLE_RUNS + [_SHORT] * _SHORT_RUNS
    return [
        recorder.record(f"calibration run {number}", calibration_generator(number), calls)
        for number, calls in enumerate(lengths, 1)
    ]


def calibrated(
    model: FlatStateful, name: str, runs: Callable[[], Sequence[History]]
) -> StatefulProgram:
    """The program, with calls of these runs to calibrate on. Each has JAX's state."""

    def calls() -> Iterator[tuple[str, Arrays]]:
        for run in runs():
            pairs = zip(run.steps, run.states(), strict=False)
            for step, state in itertools.islice(
                pairs, 0, None, math.ceil(len(run.steps) / _CALLS_A_RUN)
            ):
                inputs = [*step.inputs, *state]
                yield step.entry, checked_calibration(model.entries[step.entry], [inputs])[0]

    def of_entry(entry: str) -> list[Arrays]:
        return [[x.copy() for x in inputs] for name, inputs in calls() if name == entry]

    program, real = model.program(name), model.harness.scenario is not None
    entries = {
        entry: replace(each, calibration=functools.partial(of_entry, entry), real_calibration=real)
        for entry, each in program.entries.items()
    }
    return replace(program, entries=entries, calibration=calls, real_calibration=real)


def with_calibration(model: FlatStateful, name: str) -> StatefulProgram:
    """The program with the calibration that a run would give it, and no trial run."""
    runs = functools.cache(lambda: calibration_runs(Recorder(model, model.program(name), stage)))
    return calibrated(model, name, runs)


def load_runs(spec: RowSpec) -> Runs:
    """The row's trials."""
    runs: Runs = store.load(spec.runs_file)
    return runs


def load_lossy_runs(spec: RowSpec) -> LossyRuns:
    """Those that `compute_reference` kept."""
    file = spec.folder / _LOSSY_FILE
    runs: LossyRuns = store.load(file) if file.exists() else LossyRuns()
    return runs


@functools.lru_cache(maxsize=1)
def _recorder(model: FlatStateful, name: str) -> Recorder:
    return Recorder(model, model.program(name), stage)


def _generator(spec: RowSpec, *purpose: int) -> np.random.Generator:
    entropy = hashlib.sha256(f"{spec.seed}:{spec.registered}".encode()).digest()
    return np.random.default_rng([*entropy, *purpose])


def _digest(run: History, calls: int | None = None) -> str:
    return digest_of([(step.entry, digest_arrays(step.inputs)) for step in run.steps[:calls]])


def _labels(trials: Sequence[History]) -> tuple[str, ...]:
    return tuple(f"trial {n} ({count(len(run.steps), 'step')})" for n, run in enumerate(trials, 1))
