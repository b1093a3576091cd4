"""Finding the differences between two runs."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from jaxcross.reports import matrix, provenance, ranking, signatures, sources, words
from jaxcross.reports.results import Accuracy, CellResult, MetricResult, Results, Status, Timing

# The least change that counts as drift. Less is the noise of rounding, file headers or timing.
_ERROR_FACTOR, _ERROR_FLOOR = 3.0, 0.1
_SNR_DB = 3.0
_SIZE_FACTOR, _SIZE_BYTES = 1.05, 1000
_LATENCY_FACTOR = 1.25
# The old figure, the new figure, and what they measure.
_Drift: TypeAlias = tuple[str, str, str]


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
class DiffItem:
    """A difference of a cell or, with no converter, of a row.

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
        differences: The differences by kind, for the kinds that have any.
        versions: The old and the new version of each library that differs.
        cautions: What makes the runs hard to compare.
        compared: How many cells both runs have.
        regressed: Whether a cell broke, a row vanished or changed its signature, or the diff is
            `inconclusive`.
        inconclusive: Whether the new run is incomplete, or the runs share no cell.
    """

    differences: dict[Kind, list[DiffItem]]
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
    """Finds what broke, vanished, changed, was mended or drifted, and which versions differ."""
    gone = sources.vanished(old, new)
    found = [
        DiffItem(Kind.VANISHED, row, "", "", "", sources.why_gone(sources.spelling(source)))
        for row, source in gone.items()
    ]
    found += [*_signatures(old, new), *_new_cells(old, new), *_missing_cells(old, new, gone)]
    by_kind = matrix.group(found, lambda item: item.kind)
    compared = len(matrix.by_place(old).keys() & matrix.by_place(new).keys())
    inconclusive = not new.complete or not compared
    return Diff(
        differences={kind: by_kind[kind] for kind in Kind if kind in by_kind},
        versions=_versions(old, new),
        cautions=tuple(_cautions(old, new)),
        compared=compared,
        regressed=inconclusive or any(kind in by_kind for kind in REGRESSIONS),
        inconclusive=inconclusive,
    )


def _versions(old: Results, new: Results) -> dict[str, tuple[str, str]]:
    before, after = matrix.versions(old), matrix.versions(new)
    return {
        name: (before.get(name, "none"), after.get(name, "none"))
        for name in before | after
        if before.get(name) != after.get(name)
    }


def _new_cells(old: Results, new: Results) -> Iterator[DiffItem]:
    """Compares each cell of the new run with the old run's, if that has one."""
    before, lossy = matrix.by_place(old), {column.name for column in new.converters if column.lossy}
    for place, now in matrix.by_place(new).items():
        yield from _caveats(was := before.get(place), now)
        if was:
            yield from _differences(was, now, now.converter in lossy)
        else:
            yield DiffItem(Kind.ADDED, *place, "", now.status, words.brief(now.message))


def _missing_cells(old: Results, new: Results, vanished: Collection[str]) -> Iterator[DiffItem]:
    """Finds the cells that only the old run has. A pass that should have run is broken."""
    after = matrix.by_place(new)
    rows, columns = matrix.by_row(new), {*matrix.by_column(new), *new.left_out}
    for place, was in matrix.by_place(old).items():
        if place in after:
            continue
        if was.status.is_ok and was.example in rows and was.converter in columns:
            why = words.brief(new.left_out.get(was.converter, ""))
            yield DiffItem(Kind.BROKE, *place, was.status, "no result", why)
        elif was.example not in vanished:
            yield DiffItem(Kind.REMOVED, *place, was.status, "")


def _signatures(old: Results, new: Results) -> Iterator[DiffItem]:
    # By its registered name, a row is also found under another step of its checkpoint.
    before = {sources.registered_name(row): row.signature for row in old.examples if row.signature}
    for row in new.examples:
        if row.signature and (was := before.get(sources.registered_name(row))):
            for said in signatures.differences(was, row.signature):
                yield DiffItem(Kind.SIGNATURE, row.name, "", "", "", words.brief(said, 300))


def _caveats(was: CellResult | None, now: CellResult) -> Iterator[DiffItem]:
    """Compares caveats by kind, since the figures in their messages move from run to run."""
    place = now.example, now.converter
    for said in words.caveats_beyond(now, matrix.caveat_kinds(was) if was else ()):
        yield DiffItem(Kind.NEW_CAVEAT, *place, "", "", said)
    if was and now.status == Status.PASS:
        for said in words.caveats_beyond(was, matrix.caveat_kinds(now)):
            yield DiffItem(Kind.LOST_CAVEAT, *place, "", "", said)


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


def _differences(was: CellResult, now: CellResult, lossy: bool) -> Iterator[DiffItem]:
    place = now.example, now.converter
    if was.status != now.status:
        step = _standing(now.status) - _standing(was.status)
        kind = Kind.BROKE if step < 0 else Kind.MENDED if step > 0 else Kind.CHANGED
        yield DiffItem(kind, *place, was.status, now.status, words.brief(now.message))
    elif now.status.is_ok:
        yield from (DiffItem(Kind.DRIFTED, *place, *drift) for drift in _drifts(was, now, lossy))


def _drifts(was: CellResult, now: CellResult, lossy: bool) -> Iterator[_Drift]:
    if was.metric and now.metric:
        yield from _metric_drift(was.metric, now.metric)
    if was.accuracy and now.accuracy:
        yield from _accuracy_drift(was.accuracy, now.accuracy, lossy)
    if _apart(was.artifact_bytes, now.artifact_bytes, _SIZE_FACTOR, _SIZE_BYTES):
        yield words.size(was.artifact_bytes), words.size(now.artifact_bytes), "artifact size"
    if was.timing and now.timing:
        yield from _latency_drift(was.timing, now.timing)


def _metric_drift(was: MetricResult, now: MetricResult) -> Iterator[_Drift]:
    margin = max(was.margin or 0, now.margin or 0, 1e-9)
    if was.name == now.name and abs(was.value - now.value) > margin:
        yield words.precise(was.value), words.precise(now.value), words.brief(now.name)


def _accuracy_drift(was: Accuracy, now: Accuracy, lossy: bool) -> Iterator[_Drift]:
    if lossy:
        old, new = was.snr_db, now.snr_db
        if old is not None and new is not None and abs(new - old) >= _SNR_DB:
            yield words.number(old, " dB"), words.number(new, " dB"), "signal to noise"
    elif _apart(was.error_ratio, now.error_ratio, _ERROR_FACTOR, _ERROR_FLOOR):
        yield words.number(was.error_ratio), words.number(now.error_ratio), "error over tolerance"


def _latency_drift(was: Timing, now: Timing) -> Iterator[_Drift]:
    if (old := was.jax_ratio) and (new := now.jax_ratio):
        spreads = _over_jax(was, old), _over_jax(now, new)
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
