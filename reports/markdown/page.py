"""Putting the report together from the templates in templates/report/."""

from __future__ import annotations

import datetime
import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass

from jaxcross.reports import escape, matrix
from jaxcross.reports.files import SIGNATURE
from jaxcross.reports.markdown import caveats, failures, measurements, summary, tables
from jaxcross.reports.plots import layers_plot_name
from jaxcross.reports.results import Results
from jaxcross.reports.templating import render_template


@dataclass(frozen=True)
class Parts:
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


def parts(results: Results, plots: Mapping[str, str]) -> Parts:
    """Renders each part of the report. `plots` holds the path of each plot, by name."""

    def section(name: str, **more: object) -> str:
        return render_template(f"report/{name}.md.jinja", results=results, **more).strip()

    links = {
        "cell_anchor": summary.cell_anchor,
        "table_anchor": summary.TABLE_ANCHOR,
        "plot_of": lambda cell, index: plots.get(layers_plot_name(cell, index)),
    }
    return Parts(
        results=results,
        generation_date=date(results),
        headline=summary.headline(results),
        warnings=section("warnings"),
        changes=section("changes", table=summary.changes(results)),
        pass_counts=summary.pass_counts(results),
        table=f'<a id="{summary.TABLE_ANCHOR}"></a>\n\n{summary.verdicts(results)}',
        notes=failures.notes(results),
        measurements=section("measurements", plots=plots, tables=measurements),
        errors=section(
            "errors",
            entries=failures.entries(results),
            shared_causes=failures.shared_causes(results),
            **links,
        ),
        caveats=section("caveats", groups=caveats.groups(results), **links),
        converters=section("converters", describe=_description),
        environment=section(
            "environment", versions=matrix.versions(results), checkpoints=_checkpoints(results)
        ),
    )


def render(parts: Parts) -> str:
    """The built-in report."""
    return f"{render_template('report/page.md.jinja', **vars(parts)).strip()}\n\n{SIGNATURE}\n"


def date(results: Results) -> str:
    """When the run ended, to the minute."""
    try:
        moment = datetime.datetime.fromisoformat(results.generated_at)
    except ValueError:
        return escape.text(results.generated_at) or "an unknown date"
    return f"{moment:%Y-%m-%d %H:%M %Z}".strip()


def _description(docstring: str) -> str:
    """A docstring is Markdown, but a `<name>` in it is no tag and a fence must not stay open."""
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
