"""Brings results that an earlier release stored up to today's records."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from jaxcross.reports.former_names import FORMER_NAMES
from jaxcross.reports.results import (
    CellResult,
    Change,
    Fault,
    FaultKind,
    KnownFailure,
    Placement,
    Results,
)

_OfColumn = TypeVar("_OfColumn", CellResult, Change, KnownFailure)

# Earlier releases stored these two facts only as English.
_TRIAL = re.compile(r"In (trial \d+(?: \(.*?\))?): ")
_BACKEND = re.compile(r"Ran on the (\w+) back end")


def upgraded(results: Results) -> Results:
    """Gives the columns today's names, and fills the fields that earlier releases lacked.

    A column that the run has under both names keeps both, so that no cell is lost. The paths of
    logs and artifacts stay as they were stored.
    """
    present = {*(column.name for column in results.converters), *results.left_out}
    names = {old: new for old, new in FORMER_NAMES.items() if not {old, new} <= present}
    results = replace(results, cells=tuple(map(_upgraded_cell, results.cells)))
    return _renamed(results, names)


def aligned(runs: Sequence[Results], *, merging: bool) -> list[Results]:
    """Undoes each renaming that would confuse two columns of these runs.

    A column goes back to its stored name if another run has kept that name. In a merge it also
    goes back if another run has one of its cells under the new name, as one of the two would be
    dropped.
    """
    restored = {column.name for run in runs for column in run.converters} & FORMER_NAMES.keys()
    if merging:
        stored_as: dict[tuple[str, str], str] = {}
        for run in runs:
            formers = {column.name: column.former_name for column in run.converters}
            for cell in run.cells:
                former = formers[cell.converter]
                other = stored_as.setdefault((cell.example, cell.converter), former)
                restored |= {former or other} if former != other else set()
    return [
        _renamed(run, {c.name: c.former_name for c in run.converters if c.former_name in restored})
        for run in runs
    ]


def _upgraded_cell(cell: CellResult) -> CellResult:
    if not cell.fault and (trial := _TRIAL.match(cell.message)):
        cell = replace(cell, fault=Fault(FaultKind.ERROR, cell.message[trial.end() :], trial[1]))
    if not cell.placement and (ran := next(filter(None, map(_BACKEND.match, cell.notes)), None)):
        cell = replace(cell, placement=Placement(backend=ran[1]))
    return cell


def _renamed(results: Results, names: Mapping[str, str]) -> Results:
    """Replaces the columns' names wherever the records hold one."""

    def each(records: Sequence[_OfColumn]) -> tuple[_OfColumn, ...]:
        return tuple(
            replace(record, converter=names[record.converter])
            if record.converter in names
            else record
            for record in records
        )

    run, gate = results.run, results.gate
    registered = tuple(dict.fromkeys(names.get(name, name) for name in run.registered_converters))
    return replace(
        results,
        run=replace(run, registered_converters=registered),
        converters=tuple(
            replace(c, name=names[c.name], former_name=c.name if c.name in FORMER_NAMES else "")
            if c.name in names
            else c
            for c in results.converters
        ),
        left_out={names.get(name, name): why for name, why in results.left_out.items()},
        cells=each(results.cells),
        gate=gate
        and replace(gate, changes=each(gate.changes), known_failures=each(gate.known_failures)),
    )
