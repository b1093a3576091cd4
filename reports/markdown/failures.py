"""The report's errors and caveats: each cause once, with what to do, and its cells folded away."""

from __future__ import annotations

import shlex
import textwrap
from collections.abc import Mapping, Sequence

from jaxcross.reports import escape, matrix, words
from jaxcross.reports.causes import Case, Cause
from jaxcross.reports.kept import KeptFiles
from jaxcross.reports.markdown import file_links, links, paging, placements, tables
from jaxcross.reports.plots import layers_plot_name
from jaxcross.reports.rerun import command_for, explain_words
from jaxcross.reports.results import Finding, Results, Status
from jaxcross.reports.store import HTML_FILE
from jaxcross.reports.templating import render_template

_WIDTH = 116
_MAX_IN_BRIEF = 15
_MAX_NAMES = 30


class CauseSection:
    """The causes of a run, as Markdown. `plots` holds the path of each plot, by name."""

    def __init__(self, results: Results, places: links.Links, plots: Mapping[str, str]) -> None:
        self._results, self._links, self._plots = results, places, plots
        self._rows = {row.name: row for row in results.examples}
        self._kept = KeptFiles(results)

    def render(self, name: str, causes: Sequence[Cause], pages: paging.Pages) -> str:
        """Renders the `errors` or the `caveats`. Of those on linked pages, only a brief table."""
        if name not in self._links.paged:
            return self._in_full(causes, "")
        bodies = [self._in_full(some, paging.ROOT) for some in self._links.paged[name]]
        rows = [
            [
                f"[{escape.phrase(cause.title)}]({self._links.to_cause(cause)})",
                escape.text(words.brief(cause.message)),
                f"{len(cause.cases):,}",
                escape.phrase(cause.advice),
            ]
            for cause in causes[:_MAX_IN_BRIEF]
        ]
        table = tables.table(["Cause", "Message", "Cells", "To do"], rows)
        where = pages.add(name, name.capitalize(), bodies)
        return f"{table}\n\nAll {len(causes):,}, with their cells, are on {where}."

    def _in_full(self, causes: Sequence[Cause], root: str) -> str:
        return render_template(
            "report/errors.md.jinja",
            causes=causes,
            cause_anchor=links.anchor,
            shorten=shorten,
            cells=lambda cause: self._cells(cause, root),
            findings=lambda cause: _findings(_shown(cause, root)),
            commands=lambda cause: self._commands(cause, root),
            plots=lambda cause: [root + escape.url(path) for path in self._plots_of(cause)],
        ).strip()

    def _cells(self, cause: Cause, root: str) -> str:
        """A line for each cell, or for each model that JAX itself cannot run."""
        rows = []
        for case in _shown(cause, root):
            cell = case.cell
            found = [self._at_fault(finding, root) for finding in cell.findings]
            found += (
                [placements.fallbacks(cell)]
                if cause.is_caveat and placements.is_accelerated(cell)
                else []
            )
            logs = self._kept.under(cell.log)
            rows.append(
                [
                    escape.code(cell.example),
                    "" if cell.status == Status.MODEL_ERROR else escape.code(cell.converter),
                    ""
                    if case.message == cause.message
                    else escape.text(words.brief(case.message, 300)),
                    "<br>".join(filter(None, found)),
                    "".join(file_links.each([("log", path) for _, path in logs], root)),
                ]
            )
        heads = ["Example", "Converter", "Its own message", "At fault", "Log"]
        table = tables.without_empty_columns(heads, rows)
        if cause.kind == Status.MODEL_ERROR or len(rows) == len(cause.cases):
            return table
        return f"{table}\n\n[The HTML page]({root}{HTML_FILE}) lists all {len(cause.cases):,}."

    def _at_fault(self, finding: Finding, root: str) -> str:
        said = [
            escape.code(each.primitive) + (f" at {escape.code(each.source)}" if each.source else "")
            for each in finding.culprits
        ]
        files = words.listed(file_links.each(self._kept.of_reproducer(finding), root))
        return (words.some(said, 3) or "no one operation") + (files and f" (reproducer: {files})")

    def _commands(self, cause: Cause, root: str) -> str:
        cells = [case.cell for case in _shown(cause, root)]
        if not cause.is_caveat:
            return "\n".join(
                command_for(self._results, self._rows[c.example], c.converter) for c in cells
            )
        return "\n".join(
            shlex.join(explain_words(self._results, self._rows[row], [c.converter for c in own]))
            for row, own in matrix.group(cells, lambda cell: cell.example).items()
        )

    def _plots_of(self, cause: Cause) -> list[str]:
        cells = [case.cell for case in cause.cases]
        names = (layers_plot_name(c, index) for c in cells for index in range(len(c.findings)))
        return [self._plots[name] for name in names if name in self._plots]


def _shown(cause: Cause, root: str) -> list[Case]:
    """The cells to list. On a linked page, those that fit into it."""
    if cause.kind == Status.MODEL_ERROR:
        return [own[0] for own in matrix.group(cause.cases, lambda c: c.cell.example).values()]
    return paging.split(cause.cases, links.ON_PAGE, links.weight)[0] if root else cause.cases


def _findings(cases: Sequence[Case]) -> str:
    """What `explain` found, in full. The cells of an example for which it is the same share it."""
    texts = [(case.cell, "\n".join(map(_finding, case.cell.findings))) for case in cases]
    lines = []
    for (example, text), alike in matrix.group(texts, lambda p: (p[0].example, p[1])).items():
        converters = ", ".join(escape.code(cell.converter) for cell, _ in alike)
        lines += [f"- {escape.code(example)} with {converters}\n{text}"] if text else []
    return "\n".join(lines)


def _finding(finding: Finding) -> str:
    lines = [escape.text(finding.summary)]
    for culprit in finding.culprits:
        known = ((" at ", culprit.source), (" in ", culprit.module), (": ", culprit.signature))
        said = "".join(f"{word}{escape.code(value)}" for word, value in known if value)
        lines.append(escape.code(culprit.primitive) + said)
    return "  - " + "<br>".join(lines)


def shorten(message: str) -> str:
    """A message of bounded length, for a fenced block."""
    return "\n".join(map(_wrapped, words.abridged(message).splitlines()))


def _wrapped(line: str) -> str:
    """Wraps long lines, which GitHub does not do in a fenced block."""
    if len(line) <= _WIDTH:
        return line
    return textwrap.fill(
        line, _WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )


def in_brief(causes: Sequence[Cause], limit: int) -> str:
    """A table of the first causes, without links."""
    rows = []
    for cause in causes[:limit]:
        cells = [case.cell for case in cause.cases]
        message = cause.message if cause.is_caveat else matrix.cause_of(cells[0])
        rows.append(
            [
                f"**{escape.text(cause.kind)}**: {escape.text(words.brief(message, 300))}",
                str(len(cells)),
                ", ".join(dict.fromkeys(escape.code(cell.converter) for cell in cells)),
                words.some([*dict.fromkeys(escape.code(c.example) for c in cells)], _MAX_NAMES),
            ]
        )
    heads = ["Caveat" if causes and causes[0].is_caveat else "Cause", "Cells", "Converters"]
    return tables.table([*heads, "Examples"], rows) + tables.and_more(len(causes) - limit)
