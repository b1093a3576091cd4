"""Finding the differences between two runs."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Iterator
from dataclasses import dataclass

from jaxcross.reports import matrix, ranking, words
from jaxcross.reports.results import CellResult, Results, Status, Timing

# The least change that counts as drift. Less is the noise of rounding, file headers or timing.
_ERROR_FACTOR, _ERROR_FLOOR = 3.0, 0.1
_SNR_DB = 3.0
_SIZE_FACTOR, _SIZE_BYTES = 1.05, 1000
_LATENCY_FACTOR = 1.25


class Kind(enum.StrEnum):
    """How a cell differs, the gravest first. The value is the heading."""

    BROKE = "Broke"
    MENDED = "Mended"
    CHANGED = "Failing in another way"
    DRIFTED = "Drifted"
    ADDED = "Only in the new run"
    REMOVED = "Only in the old run"


@dataclass(frozen=True)
class Difference:
    """One cell's difference. `detail` is the new cause, or the measure that drifted."""

    kind: Kind
    example: str
    converter: str
    old: str
    new: str
    detail: str = ""


@dataclass(frozen=True)
class Diff:
    """Two runs compared.

    Attributes:
        differences: Those of each kind that has any.
        versions: The old and the new version of each library that differs.
        cautions: What makes the runs hard to compare.
        compared: How many cells both runs have.
        regressed: Whether a cell broke, or one may have: the new run is incomplete, or the runs
            share no cell.
    """

    differences: dict[Kind, list[Difference]]
    versions: dict[str, tuple[str, str]]
    cautions: tuple[str, ...]
    compared: int
    regressed: bool

    @property
    def headline(self) -> str:
        """`112 cells compared: 2 broke, 1 mended`."""
        counts = [
            f"{len({(d.example, d.converter) for d in found}):,} {kind.lower()}"
            for kind, found in self.differences.items()
        ]
        return f"{words.count(self.compared, 'cell')} compared: {', '.join(counts) or 'no change'}"


def compare(old: Results, new: Results) -> Diff:
    """What broke, what was mended, what drifted, and which versions differ."""
    before, after = matrix.by_place(old), matrix.by_place(new)
    rows, columns = matrix.by_row(new), {*matrix.by_column(new), *new.left_out}
    lossy = {column.name for column in new.converters if column.lossy}
    found: list[Difference] = []
    for place in after | before:
        was, now = before.get(place), after.get(place)
        if was and now:
            found += _differences(was, now, place[1] in lossy)
        elif now:
            found.append(Difference(Kind.ADDED, *place, "", now.status, words.brief(now.message)))
        elif was and was.status.is_ok and place[0] in rows and place[1] in columns:
            why = words.brief(new.left_out.get(place[1], ""))
            found.append(Difference(Kind.BROKE, *place, was.status, "no result", why))
        elif was:
            found.append(Difference(Kind.REMOVED, *place, was.status, ""))
    by_kind = matrix.group(found, lambda difference: difference.kind)
    compared = len(before.keys() & after.keys())
    old_versions, new_versions = matrix.versions(old), matrix.versions(new)
    return Diff(
        differences={kind: by_kind[kind] for kind in Kind if kind in by_kind},
        versions={
            name: (old_versions.get(name, "none"), new_versions.get(name, "none"))
            for name in old_versions | new_versions
            if old_versions.get(name) != new_versions.get(name)
        },
        cautions=tuple(_cautions(old, new)),
        compared=compared,
        regressed=Kind.BROKE in by_kind or not new.complete or not compared,
    )


def _cautions(old: Results, new: Results) -> Iterator[str]:
    for name, results in (("old", old), ("new", new)):
        if not results.complete:
            yield f"The {name} run is incomplete. {results.incomplete_reason}"
    if old.run.seed != new.run.seed:
        yield f"The seeds differ ({old.run.seed} and {new.run.seed}), and so do the trials."
    if old.environment.cpu != new.environment.cpu:
        yield "The runs were made on different CPUs."
    weights = {row.name: row.checkpoint and row.checkpoint.digest for row in old.examples}
    if names := [
        row.name
        for row in new.examples
        if row.name in weights and weights[row.name] != (row.checkpoint and row.checkpoint.digest)
    ]:
        yield f"The checkpoints differ for {words.some(names)}."


def _standing(status: Status) -> int:
    return (status == Status.PASS) + status.is_ok


def _differences(was: CellResult, now: CellResult, lossy: bool) -> Iterator[Difference]:
    place = now.example, now.converter
    if was.status != now.status:
        step = _standing(now.status) - _standing(was.status)
        kind = Kind.BROKE if step < 0 else Kind.MENDED if step > 0 else Kind.CHANGED
        yield Difference(kind, *place, was.status, now.status, words.brief(now.message))
    elif now.status.is_ok:
        yield from (Difference(Kind.DRIFTED, *place, *drift) for drift in _drifts(was, now, lossy))


def _drifts(was: CellResult, now: CellResult, lossy: bool) -> Iterator[tuple[str, str, str]]:
    if was.accuracy and now.accuracy and lossy:
        old, new = was.accuracy.snr_db, now.accuracy.snr_db
        if old is not None and new is not None and abs(new - old) >= _SNR_DB:
            yield words.number(old, " dB"), words.number(new, " dB"), "signal to noise"
    elif was.accuracy and now.accuracy:
        old, new = was.accuracy.error_ratio, now.accuracy.error_ratio
        if _apart(old, new, _ERROR_FACTOR, _ERROR_FLOOR):
            yield words.number(old), words.number(new), "error over tolerance"
    if _apart(was.artifact_bytes, now.artifact_bytes, _SIZE_FACTOR, _SIZE_BYTES):
        yield words.size(was.artifact_bytes), words.size(now.artifact_bytes), "artifact size"
    if was.timing and now.timing and was.timing.jax_ratio and now.timing.jax_ratio:
        old, new = was.timing.jax_ratio, now.timing.jax_ratio
        spreads = _over_jax(was.timing, old), _over_jax(now.timing, new)
        if _apart(old, new, _LATENCY_FACTOR, 0) and ranking.distinguishable(*spreads):
            yield words.number(old), words.number(new), "latency over JAX's"


def _apart(one: float | None, other: float | None, factor: float, gap: float) -> bool:
    if one is None or other is None:
        return False
    low, high = sorted((one, other))
    return high >= factor * low and high - low >= gap


def _over_jax(timing: Timing, ratio: float) -> Timing:
    """The spread in units of JAX's latency in the same run, which cancels the machine's speed."""
    scale = ratio / (timing.median_seconds or 1)
    low, high = timing.p25_seconds * scale, timing.p75_seconds * scale
    return dataclasses.replace(timing, p25_seconds=low, p75_seconds=high)
