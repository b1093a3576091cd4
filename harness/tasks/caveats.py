"""Reasons not to rely on a cell that passes its trials."""

from __future__ import annotations

import pickle
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from jaxcross.converters.base import Arrays, Converter, Runner
from jaxcross.harness.models.jaxprs.watched import Place
from jaxcross.harness.tasks import loaded
from jaxcross.harness.tasks.attempt import attempting, raised, run_trials
from jaxcross.harness.tasks.specs import CellSpec, CheckedCell, Interrupted
from jaxcross.harness.tasks.start import make_converter
from jaxcross.harness.verdicts.judge import judge
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.verdicts.tolerance import Array, is_float
from jaxcross.harness.workers.child import provisional, stage
from jaxcross.reports.results import Caveat, CaveatKind, CellResult, Status
from jaxcross.reports.words import count, some


@dataclass(frozen=True)
class Doubts:
    """The differences behind a caveat, which may all be rounding.

    Attributes:
        opening: Stands before the words on a difference.
        outputs: The converted model's, by the index of the probe.
        otherwise: The caveat's message if they are, or None if there is then no caveat.
    """

    opening: str
    outputs: dict[int, Arrays]
    otherwise: str | None = None


def doubts_file(spec: CellSpec, kind: str) -> Path:
    """Where a cell's `Doubts` wait for the review."""
    return spec.folder / f"doubts-{kind}.pickle"


def caveat_of(kind: str, opening: str, fault: str) -> Caveat:
    """A difference as a caveat. What tolerance would pass a probe is of no use."""
    lines = (line for line in fault.splitlines() if not line.startswith("The tolerance is "))
    return Caveat(kind, opening + "\n".join(lines))


class CaveatSearch:
    """Adds caveats to a cell. Nothing that happens here changes its status.

    Attributes:
        checked: The cell so far.
    """

    def __init__(self, spec: CellSpec, checked: CheckedCell) -> None:
        self._spec, self.checked = spec, checked

    def with_artifact(self, converter: Converter, runner: Runner) -> None:
        """Runs the probes. A lossy converter promises nothing beyond the usual inputs."""
        beyond, lossy = loaded.load_beyond(self._spec.row), converter.min_snr_db is not None
        trials = loaded.load_reference(self._spec.row)
        for message in (*trials.unchecked, *(() if lossy else beyond.unchecked)):
            self._add(Caveat(CaveatKind.UNCHECKED, message))
        if untaken := [place for place, probed in beyond.untaken.items() if lossy or not probed]:
            self._add(Caveat(CaveatKind.BRANCH, _untaken(untaken)))
        if not lossy and (reference := beyond.references.get(CaveatKind.PROBE)):
            self._begin(CaveatKind.PROBE, "", "running the probes")
            self._run(CaveatKind.PROBE, "", converter, runner, reference, self._spec.artifact_dir)
            provisional(None)

    def with_generic_weights(self, first: Converter) -> None:
        """Converts once more, if some weights look untrained."""
        kind, spec = CaveatKind.WEIGHTS, self._spec
        beyond = loaded.load_beyond(spec.row)
        if first.min_snr_db is not None or not (reference := beyond.references.get(kind)):
            return
        row, folder = loaded.load_row(replace(spec.row, generic=True)), spec.folder / "generic"
        paths = [row.model.weight_paths[index] for index in beyond.weights]
        paths += map(str, beyond.constants)
        opening = (
            f"With generic values for {count(len(paths), 'weight')} that may be untrained "
            f"({some(paths, 2)}): "
        )
        self._begin(kind, opening, "converting with generic weights")
        folder.mkdir()
        try:
            converter = make_converter(spec.column)
        except Exception as error:
            self._failed(kind, opening, raised(None, Status.CONVERT_ERROR, error, folder))
            return
        program, _ = row.program_for(spec.column, converter)
        with attempting(converter, program, reference.only([]), folder) as done:
            if done.runner:
                self._run(kind, opening, converter, done.runner, reference, folder)
            else:
                self._failed(kind, opening, done.result)
        shutil.rmtree(folder, ignore_errors=True)

    def _run(
        self,
        kind: str,
        opening: str,
        converter: Converter,
        runner: Runner,
        reference: Reference,
        folder: Path,
    ) -> None:
        """Goes on past what may be rounding, up to the first difference that is not."""
        doubted: dict[int, Arrays] = {}
        faults: list[str] = []
        certain = None
        for index, trial in enumerate(reference.trials):
            done = run_trials(converter, runner, reference.only([index]), folder)
            if not done.outputs:
                certain = done.result.message
                break
            outputs = where_finite(trial.outputs, done.outputs[0])
            verdict = judge(reference.only([index]), [outputs])
            if verdict.fault and not verdict.may_be_rounding:
                certain = verdict.fault
                break
            if verdict.fault:
                doubted[index] = outputs
                faults.append(verdict.fault)
        if doubted:
            doubts = Doubts(opening, doubted, certain)
            doubts_file(self._spec, kind).write_bytes(pickle.dumps(doubts))
            self.checked = replace(self.checked, needs_review=True)
        if fault := certain or next(iter(faults), None):
            self._add(caveat_of(kind, opening, fault))

    def _failed(self, kind: str, opening: str, result: CellResult) -> None:
        self._add(Caveat(kind, opening + result.message))

    def _begin(self, kind: str, opening: str, doing: str) -> None:
        """Sends the cell so far, in case the worker dies or hangs in what follows."""
        provisional(Interrupted(self.checked, Caveat(kind, opening)))
        stage(doing, self._spec.timeout)

    def _add(self, caveat: Caveat) -> None:
        result = self.checked.result
        self.checked = replace(
            self.checked, result=replace(result, caveats=(*result.caveats, caveat))
        )


def where_finite(expected: Sequence[Array], found: Arrays) -> Arrays:
    """The converted model's outputs, with JAX's own wherever those are NaN or infinite."""
    if [(y.shape, y.dtype) for y in expected] != [(y.shape, y.dtype) for y in found]:
        return found
    return [
        np.where(np.isfinite(own), other, own) if is_float(own.dtype) else other
        for own, other in zip(expected, found, strict=True)
    ]


def _untaken(places: Sequence[Place]) -> str:
    words = (f"{place.words} at {place.source}".removesuffix(" at ") for place in places)
    return (
        f"No trial ran {some(list(dict.fromkeys(words)))}, so that is unchecked. "
        "Give the harness a `sample` function, or pass --inputs, with inputs that reach it."
    )
