"""Putting the HTML page together from templates/report/html/."""

from __future__ import annotations

import base64
import hashlib
import json

from jaxcross.reports import answers, causes, matrix, words
from jaxcross.reports.files import SIGNATURE
from jaxcross.reports.html import data
from jaxcross.reports.results import Results
from jaxcross.reports.store import REPORT_FILE
from jaxcross.reports.templating import FOLDER, render_template

# One script, in this order: each file uses those before it.
_SCRIPTS = (
    "common.js",
    "address.js",
    "find.js",
    "cell.js",
    "matrix.js",
    "causes.js",
    "plots.js",
    "main.js",
)


def render(results: Results) -> str:
    """The page. Its policy lets only its own script and style run, and lets nothing be fetched."""
    models, found = answers.find(results), causes.find(results)
    script, style = "\n".join(map(_asset, _SCRIPTS)), _asset("page.css")
    payload = json.dumps(data.of(results, models, found), separators=(",", ":"), allow_nan=False)
    text = render_template(
        "report/html/page.html.jinja",
        results=results,
        verdict=answers.verdict(models),
        headline=words.headline(results),
        date=words.moment(results.generated_at),
        causes=found,
        versions=matrix.versions(results),
        report_file=REPORT_FILE,
        script=script,
        style=style,
        policy=f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "base-uri 'none'; form-action 'none'",
        # Without a `<`, no text in it can end its element or open a comment.
        payload=payload.replace("<", "\\u003c"),
    )
    return f"{words.printable(text)}{SIGNATURE}\n"


def _asset(name: str) -> str:
    return (FOLDER / "report/html" / name).read_text("utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
