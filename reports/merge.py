"""Merging the records of several parts, and naming whatever keeps them from being one run."""

from __future__ import annotations

import dataclasses
import datetime
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from jaxcross.reports import matrix, provenance, signatures, sources, words
from jaxcross.reports.rerun import selection
from jaxcross.reports.results import (
    CellResult,
    Environment,
    ExampleInfo,
    Results,
    SourceInfo,
    Status,
)

_MAX_DISAGREEMENTS = 4


def merge(parts: Sequence[tuple[str, Results]]) -> Results:
    """The results that one run would have written, from (file name, results) in any order.

    If the parts do not make a whole, the result is incomplete and its reason says why.
    """
    parts = sorted(parts, key=lambda part: part[1].run.shard.index if part[1].run.shard else 0)
    runs = [results for _, results in parts]
    shards = [results.run.shard for results in runs if results.run.shard]
    command = _shared_start([results.run.command for results in runs])
    rows = {
        row.name: _rerun_alone(row, r.run.command[len(command) :])
        for r in runs
        for row in r.examples
    }
    order = _unique([*(name for shard in shards for name in shard.all_examples), *rows])
    columns = {column.name: column for results in runs for column in results.converters}
    versions = matrix.group((c for r in runs for c in r.cells), lambda c: (c.example, c.converter))
    merged = Results(
        generated_at=max((results.generated_at for results in runs), key=_moment),
        environment=_environment([results.environment for results in runs]),
        run=dataclasses.replace(
            runs[0].run,
            command=command,
            shard=None,
            seconds=max((r.run.seconds for r in runs if r.run.seconds is not None), default=None),
            peak_worker_bytes=max(r.run.peak_worker_bytes or 0 for r in runs) or None,
            registered_examples=_unique(n for r in runs for n in r.run.registered_examples),
            registered_converters=_unique(n for r in runs for n in r.run.registered_converters),
            sources=tuple(_source([s for _, s in alike]) for alike in sources.namesakes(parts)),
        ),
        examples=tuple(rows.get(name) or ExampleInfo(name) for name in order),
        converters=tuple(columns.values()),
        left_out={n: why for r in runs for n, why in r.left_out.items() if n not in columns},
        cells=tuple(min(cells, key=_standing) for cells in versions.values()),
    )
    problems = [
        *_shard_problems(parts),
        *(f"{name} is incomplete: {r.incomplete_reason}" for name, r in parts if not r.complete),
        *(
            f"{name} holds no cells."
            for name, r in parts
            if r.complete and matrix.checks_nothing(r)
        ),
        *_disagreements(parts),
        *_other_models(parts),
    ]
    if conflicts := [
        f"{example} with {converter} ({' and '.join(statuses)})"
        for (example, converter), cells in versions.items()
        if len(statuses := _unique(cell.status for cell in cells)) > 1
    ]:
        problems.append(f"The parts conflict, and the worse is shown: {words.some(conflicts, 5)}.")
    if lost := [" with ".join(place) for place in matrix.places(merged) if place not in versions]:
        problems.append(f"No part has a result for {words.some(lost, 3)}.")
    return dataclasses.replace(
        merged,
        cells=tuple(matrix.by_place(merged).values()),
        complete=not problems,
        incomplete_reason=" ".join(problems),
    )


def _unique(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _shared_start(commands: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    same = itertools.takewhile(lambda column: len(set(column)) == 1, zip(*commands, strict=False))
    return tuple(column[0] for column in same)


def _rerun_alone(row: ExampleInfo, own_words: tuple[str, ...]) -> ExampleInfo:
    """A row keeps the words that only its part was run with, such as a harness file."""
    if not own_words:
        return row
    return dataclasses.replace(row, select=(*own_words, *selection(row)))


def _standing(cell: CellResult) -> tuple[bool, bool, int]:
    return cell.status.is_ok, cell.status == Status.PASS, -len(cell.caveats)


def _source(alike: Sequence[SourceInfo]) -> SourceInfo:
    """One harness file, from what each part knows of it."""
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


def _shard_problems(parts: Sequence[tuple[str, Results]]) -> Iterator[str]:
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


def _disagreements(parts: Sequence[tuple[str, Results]]) -> Iterator[str]:
    stated = [(what, value, name) for name, r in parts for what, value in _settings(r).items()]
    for what, claims in matrix.group(stated, lambda claim: claim[0]).items():
        values = matrix.group(claims, lambda claim: claim[1])
        if len(values) > 1:
            sides = [f"{value} in {same[0][2]}" for value, same in values.items()]
            yield f"The parts differ in {what}: {words.some(sides, 4)}."


def _other_models(parts: Sequence[tuple[str, Results]]) -> Iterator[str]:
    found = list(provenance.disagreements(parts))
    for each in found[:_MAX_DISAGREEMENTS]:
        sides = [f"{digest} in {name}" for digest, name in each.runs.items()]
        yield f"The parts differ in {each.subject}: {words.some(sides, 4)}."
    if rest := [each.subject for each in found[_MAX_DISAGREEMENTS:]]:
        yield f"They also differ in {words.some(rest, 3)}."
    if found:
        yield "Run every part from one checkout, on weights that are seeded or loaded."
    traced = [(r.name, r.signature) for _, part in parts for r in part.examples if r.signature]
    for row, ((_, first), *others) in matrix.group(traced, lambda pair: pair[0]).items():
        if said := [s for _, other in others for s in signatures.differences(first, other)]:
            yield f"The parts differ in the signature of {row}: {said[0]}"


def _settings(results: Results) -> Mapping[str, object]:
    """What must be the same in every part that states it."""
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
