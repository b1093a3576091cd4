"""The harness files that a run's rows come from, and the rows that have vanished from them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import PurePosixPath

from jaxcross.reports.results import ExampleInfo, Results, SourceInfo


def registered_name(row: ExampleInfo) -> str:
    """The row's name without a checkpoint's step."""
    return row.registered or row.name


def row_names(results: Results) -> set[str]:
    """The rows of the run, each also by its registered name, and those of its fellow shards."""
    names = {name for row in results.examples for name in (row.name, registered_name(row))}
    dealt = whole_sources(results) if results.run.shard else []
    return names.union(*(source.rows for source in dealt))


def whole_sources(results: Results) -> list[SourceInfo]:
    """The sources of which the run, before it was cut into shards, took every row."""
    return [source for source in results.run.sources if source.whole]


def spelling(source: SourceInfo) -> str:
    """The source as `--harness_file` takes it. Empty for the built-in rows."""
    return f"{source.file}:{source.function}" if source.function else source.file


def base_name(spelled: str) -> str:
    """A source's spelling without its folder, which differs between checkouts."""
    return PurePosixPath(spelled).name


def is_namesake(one: SourceInfo, other: SourceInfo) -> bool:
    """Whether two runs' sources are one file, maybe edited and maybe in another checkout.

    Many harness files are called models.py, so the name alone does not tell.
    """
    if base_name(spelling(one)) != base_name(spelling(other)):
        return False
    if one.rows or other.rows:
        return not one.file or not set(one.rows).isdisjoint(other.rows)
    return not one.file or not set(one.converters).isdisjoint(other.converters)


def namesakes(runs: Sequence[tuple[str, Results]]) -> list[list[tuple[str, SourceInfo]]]:
    """Groups the sources of several named runs by the harness file that they are.

    Shards are one run, so files from which they have the same rows are one under any names.
    """
    groups: list[list[tuple[str, SourceInfo]]] = []
    sharded = all(results.run.shard for _, results in runs)
    for name, results in runs:
        free = list(groups)  # Two sources of one run are never the same.
        for source in results.run.sources:
            for alike in free:
                first = alike[0][1]
                if is_namesake(first, source) or (sharded and {*first.rows} & {*source.rows}):
                    free.remove(alike)
                    alike.append((name, source))
                    break
            else:
                groups.append([(name, source)])
    return groups


def vanished(old: Results, new: Results) -> dict[str, SourceInfo]:
    """Finds the old rows that the new run lacks though it had no filter, with their sources."""
    present = row_names(new)
    found: dict[str, SourceInfo] = {}
    for was, now in itertools.product(old.run.sources, whole_sources(new)):
        if spelling(was) == spelling(now) or is_namesake(was, now):
            gone = set(was.rows) - present
            found |= {row.name: now for row in old.examples if registered_name(row) in gone}
    return found


def why_gone(spelled: str) -> str:
    """What to say of a row that has vanished from a source."""
    if spelled:
        return f"{spelled} no longer gives this row."
    return "It is no longer among the rows that run by default."
