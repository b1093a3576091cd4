"""Putting the report together from the templates in templates/report/."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass

from jaxcross.reports import answers, causes, escape, matrix, words
from jaxcross.reports.files import SIGNATURE
from jaxcross.reports.markdown import (
    answer,
    failures,
    file_links,
    measurements,
    notes,
    paging,
    placements,
    quantisation,
    summary,
    tables,
)
from jaxcross.reports.markdown.links import Links
from jaxcross.reports.plots import search_plot_name
from jaxcross.reports.results import Results
from jaxcross.reports.templating import render_template

PAGE_TEMPLATE = "report/page.md.jinja"
# With more cells than this, the tables of figures are left to results.csv and the HTML page.
_MAX_MEASURED = 1000
_MAX_NOTES = 100
_CHANGES_SHOWN, _CHANGES_ON_PAGE = 8, 1000
_CHANGES_FOLDED = 200


@dataclass(frozen=True)
class PageVariables:
    """The variables of a report's template. All but `results` are finished Markdown."""

    results: Results
    generation_date: str
    headline: str
    warnings: str
    changes: str
    pass_counts: str
    table: str
    notes: str
    measurements: str
    errors: str
    converters: str
    environment: str
    caveats: str = ""
    verdict: str = ""
    answer: str = ""
    choices: str = ""
    lossy_passes: str = ""


def parts(
    results: Results, plots: Mapping[str, str], pages: paging.Pages | None = None
) -> PageVariables:
    """Renders each part of the report. `plots` holds the path of each plot, by name.

    With `pages`, what is too long goes to linked pages, which are added there.
    """

    def section(name: str, **more: object) -> str:
        return render_template(f"report/{name}.md.jinja", results=results, **more).strip()

    links = Links(causes.find(results), may_page=pages is not None)
    shipping, failing = (
        answer.AnswerSection(results, links),
        failures.CauseSection(results, links, plots),
    )
    in_full = pages is None or len(results.cells) <= _MAX_MEASURED
    figures = {"plots": plots, "in_full": in_full}
    return PageVariables(
        results=results,
        generation_date=date(results),
        headline=words.headline(results),
        verdict=escape.text(answers.verdict(shipping.answers)),
        answer=shipping.render(pages),
        choices=shipping.choices(),
        warnings=section("warnings"),
        changes=section("changes", table=_changes(results, links, pages)),
        pass_counts=summary.pass_counts(results),
        table=f'<a id="{summary.TABLE_ANCHOR}"></a>\n\n{summary.verdicts(results, links)}',
        lossy_passes=summary.lossy_passes(results),
        notes=notes.table(results, None if in_full else _MAX_NOTES),
        measurements=section(
            "measurements",
            tables=measurements,
            lossy_parts=section(
                "quantisation", tables=quantisation, plot_name=search_plot_name, **figures
            ),
            placements=placements.table(results) if in_full else "",
            files=file_links.table(results) if in_full else "",
            **figures,
        ),
        errors=failing.render("errors", links.errors, pages or paging.Pages()),
        caveats=failing.render("caveats", links.caveats, pages or paging.Pages()),
        converters=section("converters", describe=_description),
        environment=section(
            "environment", versions=matrix.versions(results), checkpoints=_checkpoints(results)
        ),
    )


def render(parts: PageVariables) -> str:
    """The built-in report."""
    return f"{render_template(PAGE_TEMPLATE, **vars(parts)).strip()}\n\n{SIGNATURE}\n"


def date(results: Results) -> str:
    """When the run ended, to the minute."""
    return escape.text(words.moment(results.generated_at))


def _changes(results: Results, links: Links, pages: paging.Pages | None) -> str:
    """The gravest changes. The others fold away, or go to linked pages."""
    found = results.gate.changes if results.gate else ()
    if pages is None or len(found) <= _CHANGES_SHOWN + 1:
        return summary.changes(found, links)
    first, rest = summary.changes(found[:_CHANGES_SHOWN], links), found[_CHANGES_SHOWN:]
    if len(rest) <= _CHANGES_FOLDED:
        title = f"<summary>{words.count(len(rest), 'more change')}</summary>"
        return f"{first}\n\n<details>\n{title}\n\n{summary.changes(rest, links)}\n\n</details>"
    runs = paging.split(found, _CHANGES_ON_PAGE)
    bodies = [summary.changes(run, links, paging.ROOT) for run in runs]
    where = pages.add("changes", "Changes from the baseline", bodies)
    return f"{first}\n\nAll {len(found):,} are on {where}."


def _description(docstring: str) -> str:
    """Makes a docstring safe as Markdown: escapes any `<name>`, and closes an open fence."""
    text = inspect.cleandoc(docstring)
    if text.count("```") % 2:
        text += "\n```"
    return re.sub(r"(`+).*?\1|<", lambda m: m[0] if m[1] else "&lt;", text, flags=re.DOTALL)


def _checkpoints(results: Results) -> str:
    rows = [
        [
            escape.code(row.name),
            escape.code(checkpoint.location),
            "" if checkpoint.step is None else str(checkpoint.step),
            escape.code(checkpoint.digest),
        ]
        for row in results.examples
        if (checkpoint := row.checkpoint)
    ]
    return tables.table(["Example", "Checkpoint", "Step", "SHA-256 of the weights"], rows)
