"""The job summary of GitHub Actions: the report's top, without links to files it cannot reach."""

from __future__ import annotations

from pathlib import Path

from jaxcross.reports import causes, files, words
from jaxcross.reports.markdown import answer, failures, summary, tables
from jaxcross.reports.markdown.links import Links
from jaxcross.reports.results import Results
from jaxcross.reports.templating import render_template

# GitHub drops a step's summary if it is any larger.
MAX_BYTES = 2**20
_MAX_ROWS = 200


def job_summary(results: Results, max_bytes: int = MAX_BYTES) -> str:
    """Returns the summary, less its longest parts if it does not fit. No table is cut."""
    links = Links(causes.find(results))
    changes = results.gate.changes if results.gate else ()
    more = tables.and_more(len(changes) - _MAX_ROWS)
    parts = {
        "changes": summary.changes(changes[:_MAX_ROWS], links=None) + more,
        "answer": answer.AnswerSection(results, links, linked=False).render(),
        "pass_counts": summary.pass_counts(results, links=False),
        "table": summary.verdicts(results, links=None),
        "causes": failures.in_brief(links.errors, _MAX_ROWS),
        "caveats": failures.in_brief(links.caveats, _MAX_ROWS),
    }
    shortened = False
    while True:
        text = render_template(
            "report/job_summary.md.jinja",
            results=results,
            headline=words.headline(results),
            shortened=shortened,
            **parts,
        )
        if len(text.encode()) <= max_bytes:
            return text
        if not any(parts.values()):
            return ""
        parts[max(parts, key=lambda name: len(parts[name]))] = ""
        shortened = True


def append_job_summary(results: Results, path: Path) -> None:
    """Adds to the step's summary file, in the room that earlier commands have left."""
    with files.writing(path), path.open("ab") as file:
        file.write(job_summary(results, MAX_BYTES - file.tell()).encode())
