"""Finding the differences between two runs."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Iterator
from dataclasses import dataclass

from jaxcross.reports import matrix, provenance, ranking, signatures, sources, words
from jaxcross.reports.results import CellResult, Results, Status, Timing

# The least change that counts as drift. Less is the noise of rounding, file headers or timing.
_ERROR_FACTOR, _ERROR_FLOOR = 3.0, 0.1
_SNR_DB = 3.0
_SIZE_FACTOR, _SIZE_BYTES = 1.05, 1000
_LATENCY_FACTOR = 1.25


class Kind(enum.StrEnum):
    """How a cell or a row differs, the gravest first. The value is the heading."""

    BROKE = "Broke"
    VANISHED = "Vanished"
    SIGNATURE = "With another signature"
    NEW_CAVEAT = "With a new caveat"
    MENDED = "Mended"
    LOST_CAVEAT = "Rid of a caveat"
    CHANGED = "Failing in another way"
    DRIFTED = "Drifted"
    ADDED = "Only in the new run"
    REMOVED = "Only in the old run"


REGRESSIONS = (Kind.BROKE, Kind.VANISHED, Kind.SIGNATURE)


@dataclass(frozen=True)
class Difference:
    """One difference of a cell or, with no converter, of a row.

    `detail` is the new cause, the caveat, the change of signature, or the measure that drifted.
    """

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
        regressed: Whether a cell broke, a row vanished or changed its signature, or the diff is
            `inconclusive`.
        inconclusive: Whether the new run is incomplete, or the runs share no cell.
    """

    differences: dict[Kind, list[Difference]]
    versions: dict[str, tuple[str, str]]
    cautions: tuple[str, ...]
    compared: int
    regressed: bool
    inconclusive: bool = False

    @property
    def headline(self) -> str:
        """`112 cells compared: 2 broke, 1 mended`."""
        counts = [
            f"{len({(d.example, d.converter) for d in found}):,} {kind.lower()}"
            for kind, found in self.differences.items()
        ]
        return f"{words.count(self.compared, 'cell')} compared: {', '.join(counts) or 'no change'}"


def compare(old: Results, new: Results) -> Diff:
    """What broke, vanished, changed, was mended or drifted, and which versions differ."""
    before, after = matrix.by_place(old), matrix.by_place(new)
    rows, columns = matrix.by_row(new), {*matrix.by_column(new), *new.left_out}
    lossy = {column.name for column in new.converters if column.lossy}
    gone = sources.vanished(old, new)
    found = [
        Difference(Kind.VANISHED, row, "", "", "", sources.why_gone(sources.spelling(source)))
        for row, source in gone.items()
    ]
    found += _signatures(old, new)
    for place in after | before:
        was, now = before.get(place), after.get(place)
        if now:
            found += _caveats(was, now)
        if was and now:
            found += _differences(was, now, place[1] in lossy)
        elif now:
            found.append(Difference(Kind.ADDED, *place, "", now.status, words.brief(now.message)))
        elif was and was.status.is_ok and place[0] in rows and place[1] in columns:
            why = words.brief(new.left_out.get(place[1], ""))
            found.append(Difference(Kind.BROKE, *place, was.status, "no result", why))
        elif was and place[0] not in gone:
            found.append(Difference(Kind.REMOVED, *place, was.status, ""))
    by_kind = matrix.group(found, lambda difference: difference.kind)
    compared = len(before.keys() & after.keys())
    inconclusive = not new.complete or not compared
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
        regressed=inconclusive or any(kind in by_kind for kind in REGRESSIONS),
        inconclusive=inconclusive,
    )


def _signatures(old: Results, new: Results) -> Iterator[Difference]:
    # By its registered name, a row is also found under another step of its checkpoint.
    before = {sources.registered_name(row): row.signature for row in old.examples if row.signature}
    for row in new.examples:
        if row.signature and (was := before.get(sources.registered_name(row))):
            for said in signatures.differences(was, row.signature):
                yield Difference(Kind.SIGNATURE, row.name, "", "", "", words.brief(said, 300))


def _caveats(was: CellResult | None, now: CellResult) -> Iterator[Difference]:
    """Caveats go by their kinds, since the figures in their messages move from run to run."""
    place = now.example, now.converter
    for said in words.caveats_beyond(now, matrix.caveat_kinds(was) if was else ()):
        yield Difference(Kind.NEW_CAVEAT, *place, "", "", said)
    if was and now.status == Status.PASS:
        for said in words.caveats_beyond(was, matrix.caveat_kinds(now)):
            yield Difference(Kind.LOST_CAVEAT, *place, "", "", said)


def _cautions(old: Results, new: Results) -> Iterator[str]:
    for name, results in (("old", old), ("new", new)):
        if not results.complete:
            yield f"The {name} run is incomplete. {results.incomplete_reason}"
        elif not results.cells:
            yield f"The {name} run holds no cells."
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
    if subjects := [d.subject for d in provenance.disagreements([("old", old), ("new", new)])]:
        yield f"The runs differ in {words.some(subjects)}."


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
    if was.metric and now.metric and was.metric.name == now.metric.name:
        values = was.metric.value, now.metric.value
        if abs(values[0] - values[1]) > max(was.metric.margin or 0, now.metric.margin or 0, 1e-9):
            yield words.precise(values[0]), words.precise(values[1]), words.brief(now.metric.name)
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
