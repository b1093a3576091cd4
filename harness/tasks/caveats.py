"""Reasons not to rely on a cell that passes its trials."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from jaxcross.converters.base import Converter
from jaxcross.converters.loaders.session import Session
from jaxcross.harness.tasks.attempt import convert_and_load, not_run, raised
from jaxcross.harness.tasks.conversion import PlacedError, replay
from jaxcross.harness.tasks.doubts import save_doubt
from jaxcross.harness.tasks.row_store import LoadedRow, load_row
from jaxcross.harness.tasks.specs import CellSpec, Check, CheckedCell, Interrupted
from jaxcross.harness.tasks.start import make_converter
from jaxcross.harness.verdicts.replays import Replayed
from jaxcross.harness.verdicts.runs import Run
from jaxcross.harness.workers.child import provisional, stage
from jaxcross.reports.results import Caveat, CaveatKind, Culprit, FaultKind, Status
from jaxcross.reports.words import count, some


class CaveatSearch:
    """Adds caveats to a cell. Nothing that happens here changes its status.

    Attributes:
        checked: The cell so far.
    """

    def __init__(self, spec: CellSpec, row: LoadedRow, checked: CheckedCell) -> None:
        self._spec, self._row, self.checked = spec, row, checked

    def with_artifact(self, converter: Converter, session: Session) -> None:
        """Runs the probes. A lossy converter promises nothing beyond the usual inputs."""
        is_lossy = converter.min_snr_db is not None
        self._add(*_left_unchecked(self._row, is_lossy))
        if not is_lossy and CaveatKind.PROBE in self._row.extra.suites:
            stage("running the probes", self._spec.timeout)
            self._run(Check.PROBE, "", converter, session, self._spec.artifact_dir)
            provisional(None)

    def with_generic_weights(self) -> None:
        """Converts once more, if some weights look untrained."""
        kind, spec = CaveatKind.WEIGHTS, self._spec
        if kind not in self._row.extra.suites:
            return
        row, folder = load_row(replace(spec.row, generic=True)), spec.folder / "generic"
        names = row.extra.generic.names(row.model)
        opening = (
            f"With generic values for {count(len(names), 'weight')} that may be untrained "
            f"({some(names, 2)}): "
        )
        provisional(Interrupted(self.checked, Caveat(kind, opening)))
        stage("converting with generic weights", spec.timeout)
        folder.mkdir()
        try:
            conversion, _ = row.conversion(spec.column, make_converter(spec.column))
        except Exception as error:
            failed = raised(None, Status.CONVERT_ERROR, error, folder)
            self._add(Caveat(kind, opening + failed.message))
            return
        with contextlib.closing(conversion):
            done = convert_and_load(conversion, folder)
            if done.session:
                self._run(Check.WEIGHTS, opening, conversion.converter, done.session, folder)
            else:
                self._add(Caveat(kind, opening + done.result.message, done.result.fault))
        shutil.rmtree(folder, ignore_errors=True)

    def _run(
        self, check: Check, opening: str, converter: Converter, session: Session, folder: Path
    ) -> None:
        """Makes each call from JAX's state, up to the first difference that cannot be rounding."""
        kind = CaveatKind(check)
        suite, doubted = self._row.extra.suites[kind], list[Replayed]()
        first = certain = None
        calls: Iterable[Run] = (call for run in suite.runs for call in run.single_calls())
        if not session.shows_state:  # No call can start from JAX's state, so whole runs are made.
            suite, calls = replace(suite, state=()), suite.runs
        for call in calls:
            place = call.steps[0].fault(FaultKind.ERROR)
            provisional(Interrupted(self.checked, Caveat(kind, opening, place)))
            try:
                replayed = Replayed(
                    suite.with_runs([call]), [replay(session, call, bool(suite.state))]
                )
            except PlacedError as error:
                failed = not_run(converter, error, folder)
                certain = Caveat(kind, opening + failed.message, failed.fault)
                break
            if not (verdict := replayed.verdict()).fault:
                continue
            caveat = Caveat(kind, opening + verdict.message, verdict.fault)
            if not verdict.may_be_rounding:
                certain = caveat
                break
            doubted.append(replayed)
            first = first or caveat
        if doubted:
            doubt = replace(save_doubt(self._spec, check, doubted, opening), otherwise=certain)
            self.checked = replace(self.checked, doubts=(*self.checked.doubts, doubt))
        if found := certain or first:
            self._add(found)

    def _add(self, *caveats: Caveat) -> None:
        result = self.checked.result
        result = replace(result, caveats=(*result.caveats, *caveats))
        self.checked = replace(self.checked, result=result)


def _left_unchecked(row: LoadedRow, is_lossy: bool) -> Iterator[Caveat]:
    """The caveats for what JAX's own runs did not reach. A lossy file gets no probes."""
    reference, extra = row.reference, row.extra
    for message in (*reference.unchecked, *(() if is_lossy else extra.unchecked)):
        yield Caveat(CaveatKind.UNCHECKED, message)
    if uncalled := reference.uncalled:
        message = f"The scenario never calls {some(uncalled)}, so that is unchecked."
        yield Caveat(CaveatKind.BRANCH, message)
    if bodies := [each[1] for each in reference.untaken if is_lossy or each not in extra.probed]:
        words = dict.fromkeys(f"{x.words} at {x.source}".removesuffix(" at ") for x in bodies)
        remedy = (
            "Give the harness a `sample` function, or pass --inputs, with inputs that reach it."
            if row.model.is_plain
            else "Give the harness a `scenario` that reaches it."
        )
        places = dict.fromkeys(Culprit(x.primitive, source=x.source) for x in bodies if x.source)
        message = f"No trial ran {some(list(words))}, so that is unchecked. {remedy}"
        yield Caveat(CaveatKind.BRANCH, message, places=tuple(places))
