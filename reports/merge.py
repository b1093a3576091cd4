"""Merging the records of several parts, and naming whatever keeps them from being one run."""

from __future__ import annotations

import dataclasses
import datetime
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from jaxcross.reports import matrix, provenance, signatures, sources, words
from jaxcross.reports.rerun import selection
from jaxcross.reports.results import (
    CellResult,
    Environment,
    ExampleInfo,
    Results,
    RunInfo,
    SourceInfo,
    Status,
)

_MAX_DISAGREEMENTS = 4
# Each part's file name, and its results.
_Parts: TypeAlias = Sequence[tuple[str, Results]]


def merge(parts: _Parts) -> Results:
    """Returns the results that one run would have written, from its parts in any order.

    If the parts do not make a whole, the result is incomplete and its reason says why.
    """
    parts = sorted(parts, key=lambda part: part[1].run.shard.index if part[1].run.shard else 0)
    merged = _combined(parts)
    problems = [
        *_shard_problems(parts),
        *_incomplete_parts(parts),
        *_other_settings(parts),
        *_other_models(parts),
        *_other_signatures(parts),
        *_conflicts(parts),
        *_missing_cells(merged),
    ]
    return dataclasses.replace(
        merged,
        cells=tuple(matrix.by_place(merged).values()),
        complete=not problems,
        incomplete_reason=" ".join(problems),
    )


def _combined(parts: _Parts) -> Results:
    """Joins the parts' records. Of several results for one cell, the worst is kept."""
    runs = [results for _, results in parts]
    run = _run_info(parts)
    columns = {column.name: column for results in runs for column in results.converters}
    return Results(
        generated_at=max((results.generated_at for results in runs), key=_moment),
        environment=_environment([results.environment for results in runs]),
        run=run,
        examples=_rows(runs, run.command),
        converters=tuple(columns.values()),
        left_out={n: why for r in runs for n, why in r.left_out.items() if n not in columns},
        cells=tuple(min(cells, key=_standing) for cells in _cells_by_place(parts).values()),
    )


def _run_info(parts: _Parts) -> RunInfo:
    runs = [results.run for _, results in parts]
    return dataclasses.replace(
        runs[0],
        command=_shared_start([run.command for run in runs]),
        shard=None,
        seconds=max((run.seconds for run in runs if run.seconds is not None), default=None),
        peak_worker_bytes=max(run.peak_worker_bytes or 0 for run in runs) or None,
        registered_examples=_unique(*(run.registered_examples for run in runs)),
        registered_converters=_unique(*(run.registered_converters for run in runs)),
        sources=tuple(_source([s for _, s in same]) for same in sources.namesakes(parts)),
    )


def _rows(runs: Sequence[Results], command: tuple[str, ...]) -> tuple[ExampleInfo, ...]:
    """Returns the rows in the order of the whole run, with those of missing shards."""
    rows = {
        row.name: _rerun_alone(row, results.run.command[len(command) :])
        for results in runs
        for row in results.examples
    }
    order = _unique(*(r.run.shard.all_examples for r in runs if r.run.shard), rows)
    return tuple(rows.get(name) or ExampleInfo(name) for name in order)


def _cells_by_place(parts: _Parts) -> dict[matrix.Place, list[CellResult]]:
    cells = (cell for _, results in parts for cell in results.cells)
    return matrix.group(cells, lambda cell: (cell.example, cell.converter))


def _unique(*lists: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(itertools.chain(*lists)))


def _shared_start(commands: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    same = itertools.takewhile(lambda column: len(set(column)) == 1, zip(*commands, strict=False))
    return tuple(column[0] for column in same)


def _rerun_alone(row: ExampleInfo, own_words: tuple[str, ...]) -> ExampleInfo:
    """Adds to a row's selection the flags that only its part had, such as a harness file."""
    if not own_words:
        return row
    return dataclasses.replace(row, select=(*own_words, *selection(row)))


def _standing(cell: CellResult) -> tuple[bool, bool, int]:
    return cell.status.is_ok, cell.status == Status.PASS, -len(cell.caveats)


def _source(alike: Sequence[SourceInfo]) -> SourceInfo:
    """Joins what the parts know of one harness file."""
    code = {path: digest for source in alike for path, digest in source.code.items()}
    return dataclasses.replace(
        alike[0],
        rows=_unique(row for source in alike for row in source.rows),
        whole=any(source.whole for source in alike),
        code=code,
    )


def _moment(date: str) -> float:
    try:
        return datetime.datetime.fromisoformat(date).timestamp()
    except ValueError:
        return 0.0


def _environment(environments: Sequence[Environment]) -> Environment:
    return dataclasses.replace(
        environments[0],
        platform=" / ".join(_unique(e.platform for e in environments if e.platform)),
        cpu=" / ".join(_unique(e.cpu for e in environments if e.cpu)),
        libraries={name: version for e in environments for name, version in e.libraries.items()},
    )


def _shard_problems(parts: _Parts) -> Iterator[str]:
    shards = [(name, results.run.shard) for name, results in parts if results.run.shard]
    for count, of_count in matrix.group(shards, lambda pair: pair[1].count).items():
        given = matrix.group(of_count, lambda pair: pair[1].index)
        if missing := [f"{i}/{count}" for i in range(1, count + 1) if i not in given]:
            yield f"Missing {'shard' if len(missing) == 1 else 'shards'}: {words.some(missing)}."
        for index, same in given.items():
            if len(same) > 1:
                names = words.some([name for name, _ in same])
                yield f"Shard {index}/{count} is given more than once: {names}."
    if len({shard.all_examples for _, shard in shards}) > 1:
        yield "The shards were cut from different selections of examples."


def _incomplete_parts(parts: _Parts) -> Iterator[str]:
    for name, results in parts:
        if not results.complete:
            yield f"{name} is incomplete: {results.incomplete_reason}"
        elif matrix.checks_nothing(results):
            yield f"{name} holds no cells."


def _conflicts(parts: _Parts) -> Iterator[str]:
    conflicts = [
        f"{words.place(*place)} ({' and '.join(statuses)})"
        for place, cells in _cells_by_place(parts).items()
        if len(statuses := _unique(cell.status for cell in cells)) > 1
    ]
    if conflicts:
        yield f"The parts conflict, and the worse is shown: {words.some(conflicts, 5)}."


def _missing_cells(merged: Results) -> Iterator[str]:
    cells = matrix.by_place(merged)
    if missing := [words.place(*place) for place in matrix.places(merged) if place not in cells]:
        yield f"No part has a result for {words.some(missing, 3)}."


def _other_settings(parts: _Parts) -> Iterator[str]:
    stated = [(what, value, name) for name, r in parts for what, value in _settings(r).items()]
    for what, claims in matrix.group(stated, lambda claim: claim[0]).items():
        values = matrix.group(claims, lambda claim: claim[1])
        if len(values) > 1:
            sides = [f"{value} in {same[0][2]}" for value, same in values.items()]
            yield f"The parts differ in {what}: {words.some(sides, 4)}."


def _other_models(parts: _Parts) -> Iterator[str]:
    found = list(provenance.disagreements(parts))
    for each in found[:_MAX_DISAGREEMENTS]:
        sides = [f"{digest} in {name}" for digest, name in each.runs.items()]
        yield f"The parts differ in {each.subject}: {words.some(sides, 4)}."
    if rest := [each.subject for each in found[_MAX_DISAGREEMENTS:]]:
        yield f"They also differ in {words.some(rest, 3)}."
    if found:
        yield "Run every part from one checkout, on weights that are seeded or loaded."


def _other_signatures(parts: _Parts) -> Iterator[str]:
    traced = [(r.name, r.signature) for _, part in parts for r in part.examples if r.signature]
    for row, ((_, first), *others) in matrix.group(traced, lambda pair: pair[0]).items():
        if said := [s for _, other in others for s in signatures.differences(first, other)]:
            yield f"The parts differ in the signature of {row}: {said[0]}"


def _settings(results: Results) -> Mapping[str, object]:
    """Returns the settings that must be the same in every part that states them."""
    run = results.run
    settings: dict[str, object] = {"the seed": run.seed, "the number of trials": run.trials}
    if run.shard:
        settings["the number of shards"] = run.shard.count
    for name, version in matrix.versions(results).items():
        settings[f"the version of {name}"] = version
    for column in results.converters:
        settings |= {f"the option {column.name}.{o.name}": o.value for o in column.options}
    for row in results.examples:
        settings[f"the checkpoint of {row.name}"] = (
            row.checkpoint.digest if row.checkpoint else "none"
        )
    return settings
