"""The first step for each NO and caveat, in a few words that link to its cause."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from jaxcross.reports import escape, matrix, words
from jaxcross.reports.causes import Case, Cause
from jaxcross.reports.markdown.links import Links
from jaxcross.reports.results import CellResult, ConverterInfo, Status

_Pairs: TypeAlias = list[tuple[Cause, Case]]
_MAX_LINES, _MAX_COMMON = 3, 4


class Advice:
    """Writes the "To do" texts. A remedy is named once, for all the cells that it helps."""

    def __init__(self, columns: Mapping[str, ConverterInfo], links: Links, linked: bool) -> None:
        self._columns, self._links, self._linked = columns, links, linked

    def commonest(self) -> str:
        """The steps that help several models, as a list."""
        lines = []
        found = _by_step(pair for pairs in self._links.of_cell.values() for pair in pairs)
        for pairs in sorted(found, key=_models, reverse=True)[:_MAX_COMMON]:
            if _models(pairs) > 1:
                whom = f" with {self._names(pairs, 3)}" if _has_converter(pairs) else ""
                lines.append(
                    f"- {words.count(_models(pairs), 'model')}{whom}: {self._step(pairs)}."
                )
        return "The commonest remedies:\n\n" + "\n".join(lines) if lines else ""

    def for_model(self, cells: Sequence[CellResult], root: str = "") -> str:
        """Returns the "To do" of a row in the table of models."""
        said = []
        for pairs in self._of(cells):
            step = self._step(pairs, root)
            plain = not _has_converter(pairs) or pairs[0][1].steps[0].same_target
            said.append(step if plain else f"{self._names(pairs, 1)}: {step}")
        return _bounded(said)

    def for_format(self, cells: Sequence[CellResult]) -> str:
        """Returns the "To do" of a row in one model's table of formats."""
        found = self._of(cells)
        return _bounded([f"{self._names(p, 2)}: {self._step(p)}" for p in found])

    def _of(self, cells: Sequence[CellResult]) -> list[_Pairs]:
        places = ((cell.example, cell.converter) for cell in cells)
        found = [pair for place in places for pair in self._links.of_cell.get(place, ())]
        return _by_step(sorted(found, key=lambda pair: (not pair[0].new, pair[0].is_caveat)))

    def _step(self, pairs: _Pairs, root: str = "") -> str:
        cause, case = pairs[0]
        step = escape.phrase(case.steps[0].brief)
        return f"[{step}]({self._links.to_cause(cause, root)})" if self._linked else step

    def _names(self, pairs: _Pairs, limit: int) -> str:
        found = {case.cell.converter for _, case in pairs}
        return words.some([escape.code(name) for name in self._columns if name in found], limit)


def _by_step(pairs: Iterable[tuple[Cause, Case]]) -> list[_Pairs]:
    return list(matrix.group(pairs, lambda pair: pair[1].steps[0].brief).values())


def _models(pairs: _Pairs) -> int:
    return len({case.cell.example for _, case in pairs})


def _has_converter(pairs: _Pairs) -> bool:
    return pairs[0][1].cell.status != Status.MODEL_ERROR


def _bounded(said: Sequence[str]) -> str:
    if len(said) > _MAX_LINES:
        said = [*said[: _MAX_LINES - 1], f"and {len(said) - _MAX_LINES + 1} more"]
    return "<br>".join(said)
