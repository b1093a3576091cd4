"""The report's first screen: which models can ship, where, with which file, and what to do."""

from __future__ import annotations

from collections.abc import Sequence

from jaxcross.reports import answers, columns, escape, matrix, words
from jaxcross.reports.answers import Answer, Outlook, Pick
from jaxcross.reports.kept import KeptFiles
from jaxcross.reports.markdown import file_links, paging, tables, to_do
from jaxcross.reports.markdown.links import Links
from jaxcross.reports.rerun import command_for
from jaxcross.reports.results import CellResult, Results, Status

# Up to this many models each get a table of their own, with a line for each format.
_FEW = 2
_IN_FULL, _MOST_PRESSING, _ON_PAGE = 40, 10, 400
_SHORT, _MAX_FILES = 16, 2
_MEASURES = (("Smallest", answers.smallest), ("Fastest", answers.fastest))


class AnswerSection:
    """The answers as Markdown. Unless `linked`, it has no links, as in a job summary."""

    def __init__(self, results: Results, links: Links, linked: bool = True) -> None:
        self._results, self._linked = results, linked
        self._columns, self._kept = columns.by_name(results), KeptFiles(results)
        self._to_do = to_do.Advice(self._columns, links, linked)
        self.answers = answers.find(results)

    def render(self, pages: paging.Pages | None = None) -> str:
        """The section. With `pages`, a long one names the most pressing models and links to all."""
        if not self._results.cells:
            return ""
        if len(self.answers) <= _FEW:
            blocks = [*map(self._by_format, self.answers), self._getting()]
            return "\n\n".join(filter(None, blocks))
        ordered, rest = sorted(self.answers, key=answers.urgency), ""
        if pages is not None and len(ordered) > _IN_FULL:
            bodies = [self._by_model(run, paging.ROOT) for run in paging.split(ordered, _ON_PAGE)]
            where = pages.add("models", "What can ship", bodies)
            rest = f"These are the most pressing models. All {len(ordered):,} are on {where}. "
            ordered = ordered[:_MOST_PRESSING]
        titles = [escape.text(title) for title in self.answers[0].formats]
        formats = f"The formats are {words.listed(titles)}. " if len(titles) > 3 else ""
        blocks = [
            formats + self._to_do.commonest(),
            self._by_model(ordered),
            rest + self._getting(),
        ]
        return "\n\n".join(filter(None, map(str.strip, blocks)))

    def choices(self) -> str:
        """A line for each model, with its smallest and its fastest file and nothing else."""
        found = ((answer.example, self._best_lines(answer.cells)) for answer in self.answers)
        return "\n".join(f"- {escape.code(name)}: {' '.join(best)}" for name, best in found if best)

    def _by_model(self, some: Sequence[Answer], root: str = "") -> str:
        rows = []
        for answer in some:
            where, cells = escape.text(answer.where), answer.cells
            where = tables.unbroken(where) if len(where) <= _SHORT else where
            rows.append(
                [
                    escape.code(answer.example),
                    f"**{where}**" if answer.outlook == Outlook.BLOCKED else where,
                    f"{matrix.passes(cells)}/{len(self._columns)}",
                    *self._best(cells, root),
                    "<br>".join(map(tables.unbroken, _changes(answer))),
                    self._to_do.for_model(cells, root),
                ]
            )
        heads = ["Model", "Ships in", "Pass", "Smallest", "Fastest", "Changed", "To do"]
        return tables.without_empty_columns(heads, rows)

    def _by_format(self, answer: Answer) -> str:
        said = f"## {escape.code(answer.example)} {escape.text(answers.in_words(answer))}"
        facts = self._best_lines(answer.cells) if len(answer.formats) > 1 else []
        if changes := _changes(answer):
            facts.append(f"Against the baseline: {', '.join(changes)}.")
        rows = [
            [
                f"**{escape.text(title)}**",
                self._passing(cells),
                *self._best(cells),
                self._to_do.for_format(cells),
            ]
            for title, cells in answer.formats.items()
        ]
        if {cell.status for cell in answer.cells} == {Status.MODEL_ERROR}:
            facts.append(f"To do: {self._to_do.for_model(answer.cells)}.")
            rows = []
        heads = ["Format", "Passes in", "Smallest", "Fastest", "To do"]
        listed = "\n".join(f"- {fact}" for fact in facts)
        return "\n\n".join(filter(None, [said, listed, tables.without_empty_columns(heads, rows)]))

    def _passing(self, cells: Sequence[CellResult]) -> str:
        """The runtimes in which a format passes, after the precisions that pass in them."""
        passing = [self._columns[c.converter] for c in cells if c.status == Status.PASS]
        runtimes = {
            precision: ", ".join(dict.fromkeys(each.runtime_title or each.name for each in alike))
            for precision, alike in matrix.group(passing, lambda column: column.precision).items()
        }
        lines = []
        for names, precisions in matrix.group(runtimes, runtimes.__getitem__).items():
            label = escape.text(", ".join(precision or "float" for precision in precisions))
            lines.append((f"*{label}:* " if any(runtimes) else "") + escape.text(names))
        blocked = answers.outlook(cells) == Outlook.BLOCKED
        return "<br>".join(lines) or ("**nothing**" if blocked else "not checked")

    def _best(self, cells: Sequence[CellResult], root: str = "") -> list[str]:
        return ["<br>".join(self._pick(p, root) for p in best(cells)) for _, best in _MEASURES]

    def _best_lines(self, cells: Sequence[CellResult]) -> list[str]:
        found = ((name, " or ".join(map(self._pick, best(cells)))) for name, best in _MEASURES)
        return [f"{name}: {picks}." for name, picks in found if picks]

    def _pick(self, pick: Pick, root: str = "") -> str:
        cell, name = pick.cell, escape.code(pick.cell.converter)
        column = self._columns[cell.converter]
        remarks = ["lossy"] if column.lossy and not column.precision else []
        remarks += ["caveat"] if cell.caveats else []
        remarks += [escape.text(words.measured(cell))] if words.measured(cell) else []
        if len(pick.tied) == 1:
            remarks.append(f"tied with {escape.code(pick.tied[0].converter)}")
        elif pick.tied:
            remarks.append(f"tied with {len(pick.tied)} more")
        if self._linked and (files := self._kept.under(cell.artifact)):
            name = f"[{name}]({root}{escape.url(files[0][1])})"
            beside = words.some(file_links.each(files[1:], root), _MAX_FILES)
            remarks += [f"with {beside}"] if beside else []
        said = f"{name} {tables.unbroken(pick.figure)}"
        return f"{said} ({', '.join(remarks)})" if remarks else said

    def _getting(self) -> str:
        """Says how to get the files, if the run did not keep them."""
        best = [picks[0].cell for a in self.answers if (picks := answers.smallest(a.cells))]
        if not best or any(cell.artifact for cell in self._results.cells):
            return ""
        if best[0].search:  # The run's own command would write the file without the recipe.
            return (
                "The search found its recipe. `jaxcross export` with that recipe writes the file."
            )
        if len(self.answers) > 1:
            return "`--keep_artifacts` keeps the files, and `jaxcross export` writes one."
        command = command_for(self._results, self._results.examples[0], best[0].converter)
        return f"To keep the file: {escape.code(f'{command} --keep_artifacts')}"


def _changes(answer: Answer) -> list[str]:
    return [f"**{label}**" if fails else label for label, fails in answer.changed.items()]
