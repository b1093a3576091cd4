"""Advice on a cell that does not pass or has a caveat, drawn from the run's records."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from jaxcross.reports import columns, matrix
from jaxcross.reports.columns import coarseness
from jaxcross.reports.results import CaveatKind, CellResult, ConverterInfo, Results, Status
from jaxcross.reports.words import Phrase, phrase


@dataclass(frozen=True)
class Remedy:
    """A thing to do: in a few words for a table, and as a sentence.

    Attributes:
        same_target: Whether the advice is another column of the same format, precision and runtime.
    """

    brief: Phrase
    sentence: Phrase
    same_target: bool = False


def in_words(steps: Sequence[Remedy]) -> Phrase:
    """Joins the remedies' sentences as alternatives: "Do this. Or do that."."""
    pieces = [""]
    for index, step in enumerate(steps):
        start, *rest = step.sentence
        pieces[-1] += f" Or {start[0].lower()}{start[1:]}" if index else start
        pieces += rest
    return tuple(pieces)


def _step(brief: str, sentence: str, *names: str) -> Remedy:
    return Remedy(phrase(brief, *names), phrase(sentence, *names))


_BY_STATUS = {
    Status.MODEL_ERROR: _step(
        "mend the model", "Mend the model, its inputs or its shapes. No converter is to blame."
    ),
    Status.UNAVAILABLE: _step(
        "install it", "Install what the message names. `jaxcross doctor` checks the back ends."
    ),
    Status.CONVERTED: _step(
        "run it yourself", "Run the file on its target, and compare it with JAX before you ship it."
    ),
    Status.TIMEOUT: _step("raise `--timeout`", "Raise `--timeout`, if it is only slow."),
    Status.CRASH: _step(
        "read the log", "Read the log. If memory ran out, raise `--memory_limit` or lower `--jobs`."
    ),
}
_BY_CAVEAT: dict[str, Remedy] = {
    CaveatKind.PROBE: _step(
        "check your data",
        "Decide whether your data can be like that. `jaxcross explain` finds the operation.",
    ),
    CaveatKind.WEIGHTS: _step(
        "check trained weights", "Check the trained weights, with `--checkpoint`."
    ),
    CaveatKind.BRANCH: _step("reach the branch", "Give a `sample` or `--inputs` that reach it."),
    CaveatKind.CALIBRATION: _step(
        "give real data", "Give real batches, with `--inputs` or a `sample`."
    ),
    CaveatKind.SIZE: _step(
        "ship the float file", "Ship the float file, or see which layers were kept in more bits."
    ),
    CaveatKind.SAMPLES: _step("give more samples", "Give more samples, with `--inputs`."),
    CaveatKind.NOISE: _step("give a metric", "Give the model a `metric` that reads that output."),
    CaveatKind.DRIFT: _step(
        "give a scenario", "Give the model a `scenario` that runs for as long as it will in use."
    ),
    CaveatKind.FLOAT_OPS: _step(
        "check the float ops", "See whether your accelerator takes the ops that stay in floats."
    ),
    CaveatKind.FALLBACK: _step(
        "rewrite the ops that fell back",
        "Rewrite the ops that fell back, or time the file on the device and accept their cost.",
    ),
    CaveatKind.UNCHECKED: _step(
        "complete the check", "Supply what the caveat names, so that the check can be made."
    ),
    CaveatKind.RUNTIME: _step(
        "check your data", "Decide whether your data can bring such values to that line."
    ),
}
_OTHER_CAVEAT = _step("read the caveat", "Decide whether this matters where the model will run.")
_FIXED_SIZES = _step("use fixed sizes", "Export with fixed sizes, with which it passes.")
_SEARCH = _step("search for a recipe", "Let `jaxcross search` find the layers that need more bits.")
_EXPLAIN = _step("run `explain`", "Run `jaxcross explain` to find the operation and its line.")
_READ_FINDING = _step("see the finding", "See what `explain` found.")
REWRITE_EACH = _step("rewrite the operation", "Rewrite the operation that is named for each cell.")
REPORT = _step("report it", "Report the fault, with the reproducer.")


def for_caveat(kind: str) -> Remedy:
    """What to do about a caveat of any kind, one of a later release too."""
    return _BY_CAVEAT.get(kind, _OTHER_CAVEAT)


class Remedies:
    """Advice on a run's failing cells, which draws on the cells that pass."""

    def __init__(self, results: Results) -> None:
        self._cells = matrix.by_place(results)
        self._columns = columns.by_name(results)
        self._formats = columns.by_format(results)

    def for_failure(self, cell: CellResult) -> list[Remedy]:
        """What to do about a cell that does not pass, the least work first."""
        own = [_BY_STATUS[cell.status]] if cell.status in _BY_STATUS else []
        if not cell.status.blames_converter:
            return own
        column = self._columns[cell.converter]
        fixed = self._passes(cell.example.partition("_[")[0], cell.converter)
        noisy = cell.status == Status.MISMATCH and column.lossy
        other = self._other_column(cell.example, column)
        if noisy and (steps := [*([_SEARCH] if column.searchable else []), *other]):
            return steps
        return [*other, *([_FIXED_SIZES] if fixed else []), *own, *_from_findings(cell)]

    def _passes(self, example: str, converter: str) -> bool:
        cell = self._cells.get((example, converter))
        return cell is not None and cell.status == Status.PASS

    def _other_column(self, example: str, column: ConverterInfo) -> list[Remedy]:
        """Recommends the nearest column that passes in the same format and runtime.

        If another project's converter fails and jaxcross's own was not run, recommends that.
        """
        alike = [c for c in self._formats[column.format_title] if c.runtime == column.runtime]
        passing = [
            other
            for other in alike
            if coarseness(other) <= coarseness(column) and self._passes(example, other.name)
        ]
        if passing:
            nearest = min(
                passing,
                key=lambda c: (bool(self._cells[example, c.name].caveats), -coarseness(c), c.route),
            )
            step = _step("use `{}`", "Use `{}`, which passes.", nearest.name)
            return [replace(step, same_target=nearest.precision == column.precision)]
        if column.route and all(other.route or other.precision for other in alike):
            sentence = "Try `{}`, which writes this format through jaxcross's own lowering."
            return [replace(_step("try `{}`", sentence, column.format), same_target=True)]
        return []


def _from_findings(cell: CellResult) -> list[Remedy]:
    if not cell.findings:
        return [_EXPLAIN]
    located = (each for finding in cell.findings for each in finding.culprits if each.source)
    report = [REPORT] if any(finding.repro for finding in cell.findings) else []
    if (culprit := next(located, None)) is None:
        return [_READ_FINDING, *report]
    more = f" (1 of {len(cell.findings)} causes)" if cell.findings[1:] else ""
    brief = phrase(f"rewrite `{{}}`{more}", culprit.source.partition(" via ")[0].rpartition("/")[2])
    return [
        Remedy(brief, phrase("Rewrite `{}` at `{}`.", culprit.primitive, culprit.source)),
        *report,
    ]
