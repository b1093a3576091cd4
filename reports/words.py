"""Numbers and outside text, put into words the same way in every output."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from jaxcross.reports import matrix
from jaxcross.reports.results import CellResult, MetricResult, Placement, Results, Status

NO_CELLS = "The results hold no cells, so nothing was checked."

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# What a terminal would obey, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


_MAX_LINES = 24
_MAX_LINE, _MAX_LONE_LINE = 300, 1500

# Our own words and pieces of code in turn. Names from outside stand only in the code.
Phrase: TypeAlias = tuple[str, ...]


def phrase(pattern: str, *names: str) -> Phrase:
    """Splits a pattern at its backticks, and puts the names in the place of each `{}`."""
    rest = iter(names)
    return tuple(next(rest) if piece == "{}" else piece for piece in pattern.split("`"))


def printable(text: str) -> str:
    """The text without colour codes, and with other control characters spelled out."""
    text = _COLOUR_CODE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """Printable text with its line breaks and tabs as spaces."""
    return re.sub(r"[ ]*[\n\t]\s*", " ", printable(text)).strip()


def cut(text: str, limit: int) -> str:
    """At most `limit` characters, ending in dots if there were more."""
    return text if len(text) <= limit else text[: limit - 3].rstrip() + "..."


def brief(text: str, limit: int = 160) -> str:
    """The start of a message, on one line."""
    return cut(one_line(text[: 10 * limit]), limit)


def abridged(message: str) -> str:
    """Bounds a message that its converter did not cut. A cause may stand at either end."""
    lines = message.strip("\n").splitlines()
    if (extra := len(lines) - _MAX_LINES) > 1:
        half = _MAX_LINES // 2
        lines = [*lines[:half], f"... {extra:,} more lines ...", *lines[-half:]]
    limit = _MAX_LINE if len(lines) > 3 else _MAX_LONE_LINE
    return "\n".join(cut(line, limit) for line in lines)


def count(number: int, noun: str) -> str:
    """`1 cell`, `2 cells`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], limit: int = 8) -> str:
    """The first names, and how many more there are."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def listed(names: Sequence[str]) -> str:
    """`a, b and c`."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def tally(cells: Iterable[CellResult]) -> str:
    """`26 pass (1 with a caveat), 2 mismatch`."""
    alike = matrix.group(cells, lambda cell: cell.status)
    return ", ".join(f"{len(alike[s]):,} {s}{caveat_count(alike[s])}" for s in Status if s in alike)


def headline(results: Results) -> str:
    """`110 of 112 cells pass (3 with caveats)`."""
    total = count(len(results.examples) * len(results.converters), "cell")
    passed = matrix.passes(results.cells)
    verb = "passes" if passed == 1 else "pass"
    return f"{passed:,} of {total} {verb}{caveat_count(results.cells)}"


def caveat_count(cells: Iterable[CellResult]) -> str:
    """` (2 with caveats)`, to follow a count of passes. Nothing if none has any."""
    number = sum(bool(matrix.caveat_kinds(cell)) for cell in cells)
    return f" ({number:,} with {'a caveat' if number == 1 else 'caveats'})" if number else ""


def caveat_remark(cell: CellResult) -> str:
    """`, with a caveat` if the cell has one."""
    return ", with a caveat" if matrix.caveat_kinds(cell) else ""


def caveat_lines(cell: CellResult) -> list[str]:
    """Each of the cell's caveats as `kind: message`."""
    return [f"{c.kind}: {c.message}" for c in cell.caveats] if matrix.caveat_kinds(cell) else []


def caveats_beyond(cell: CellResult, known: Sequence[str]) -> list[str]:
    """In brief, the cell's first caveat of each kind that is not `known`."""
    first = {caveat.kind: caveat.message for caveat in reversed(cell.caveats)}
    return [f"{k}: {brief(first[k], 300)}" for k in matrix.caveat_kinds(cell) if k not in known]


def place(example: str, converter: str) -> str:
    """`flax/cnn with iree`, or the example alone where a whole row is meant."""
    return f"{example} with {converter}" if converter else example


def number(value: float | None, unit: str = "") -> str:
    """Three significant digits. Nothing for None."""
    if value is None:
        return ""
    return (f"{value:,.0f}" if 999.5 <= abs(value) < 1e7 else f"{value:.3g}") + unit


def share(value: float | None) -> str:
    """`97%`. Only the whole is `100%`. Nothing for None."""
    return "" if value is None else f"{min(value, 0.99) if value < 1 else value:.0%}"


def shares(found: Mapping[str, float]) -> str:
    """`99.0% int8, 1.0% float32`."""
    shown = sorted((item for item in found.items() if item[1] >= 5e-4), key=lambda item: -item[1])
    return ", ".join(f"{share:.1%} {name}" for name, share in shown)


def adapter(placement: Placement) -> str:
    """Names the GPU or the kernels that ran a file."""
    remark = "(software: the CPU stood in for a GPU)" if placement.gpu else "(emulated)"
    return f"{placement.adapter} {remark}".strip() if placement.software else placement.adapter


def precise(value: float) -> str:
    """Five significant digits, as a metric near 1 needs."""
    return f"{value:.5g}"


def metric_line(metric: MetricResult) -> str:
    """A metric's values, in a sentence."""
    margin = "" if metric.margin is None else f" \N{PLUS-MINUS SIGN} {metric.margin:.2g}"
    found = f"{precise(metric.value)}{margin} on {count(metric.samples, 'sample')}"
    line = (
        f"The {metric.name} is {found}, against {precise(metric.reference)} in JAX. "
        f"The limit is {precise(metric.limit)}."
    )
    return f"{line} {metric_line(metric.also)}" if metric.also else line


def measured(cell: CellResult) -> str:
    """What a lossy cell was judged by, in a few words. Nothing for any other cell."""
    accuracy = cell.accuracy
    if metric := cell.metric:
        found = f"{metric.name} {precise(metric.value)} against JAX's {precise(metric.reference)}"
        return f"{found}, on {count(metric.samples, 'sample')}"
    if accuracy is None or accuracy.min_snr_db is None:
        return ""
    parts = []
    if accuracy.varying_snr_db is not None:
        parts.append(f"noise is {_percent(accuracy.varying_snr_db)} of what varies with the input")
    elif accuracy.snr_db is not None and accuracy.agreement is None:
        parts.append(f"noise is {_percent(accuracy.snr_db)} of the output's size")
    if accuracy.agreement is not None:
        parts.append(f"{accuracy.agreement:.1%} of the integers equal JAX's")
    return ", ".join([*parts, "no metric"])


def _percent(snr_db: float) -> str:
    percent = 100 * 10 ** (-snr_db / 20)
    return "under 0.001%" if percent < 1e-3 else number(float(f"{percent:.2g}"), "%")


def lossy_lines(cell: CellResult) -> list[str]:
    """What a lossy file gained and what it lost."""
    lines = [metric_line(cell.metric)] if cell.metric else []
    if not cell.metric and measured(cell):
        lines.append(f"Measured: {measured(cell)}.")
    if record := cell.quantisation:
        lines.append(
            f"It has {size(cell.artifact_bytes)}, against about {size(record.float_bytes)}."
        )
        kept = [f"{layer.name} ({layer.precision}: {layer.reason})" for layer in record.kept]
        lines += [f"Kept in more bits: {some(kept, 3)}."] if kept else []
    return lines


def moment(iso: str) -> str:
    """A time in ISO 8601, to the minute."""
    try:
        return f"{datetime.datetime.fromisoformat(iso):%Y-%m-%d %H:%M %Z}".strip()
    except ValueError:
        return one_line(iso) or "an unknown date"


def duration(seconds: float | None) -> str:
    """`12.3 ms`. Nothing for None."""
    if seconds is None:
        return ""
    if seconds >= 0.9995 or seconds == 0:
        return number(seconds, " s")
    return number(seconds * 1e3, " ms") if seconds >= 0.9995e-3 else number(seconds * 1e6, " µs")


def size(byte_count: float | None) -> str:
    """`1.23 MB`, in powers of 1,000. Nothing for None."""
    if byte_count is None:
        return ""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if byte_count >= 0.9995 * scale:
            return number(byte_count / scale, f" {unit}")
    return number(byte_count, " B")
