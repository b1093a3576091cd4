"""Writing a run's output folder."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

from jaxcross.reports import files, spreadsheet, store
from jaxcross.reports.errors import ReportError
from jaxcross.reports.results import Results
from jaxcross.reports.store import HTML_FILE, REPORT_FILE

BADGE_FILE = "badge.svg"
PLOTS_FOLDER = "plots"
_STORED_RUN = re.compile(rb'"format_version"\s*:')  # A results.json of ours, even a damaged one.


def write_report(
    results: Results,
    output_dir: Path,
    *,
    markdown: bool = True,
    template: str | None = None,
) -> None:
    """Writes results.json and results.csv, and with `markdown` the report, its HTML and pictures.

    Args:
        template: The text of the user's own template for the report.

    Raises:
        ReportError: The folder cannot be written, and is as it was.
        TemplateError: The template fails, and the folder has the built-in report instead.
    """
    texts = {
        store.RESULTS_FILE: store.dumps(results),
        spreadsheet.CSV_FILE: spreadsheet.to_csv(results),
    }
    try:
        if markdown:
            _render(results, template, texts)
    finally:  # A run may have taken an hour, so its results outlive a failure to render them.
        files.write_together({output_dir / name: text for name, text in texts.items()})
        remove_rendered(output_dir, keep=frozenset(texts))


def refuse_foreign_files(output_dir: Path) -> None:
    """Raises `ReportError` if a first report there would overwrite a file of the user's."""
    results, table = output_dir / store.RESULTS_FILE, output_dir / spreadsheet.CSV_FILE
    with files.writing(output_dir):
        if results.is_file() and _STORED_RUN.search(results.read_bytes()):
            return
        pages = (output_dir / name for name in (REPORT_FILE, HTML_FILE, BADGE_FILE))
        foreign = [results, *([] if spreadsheet.is_ours(table) else [table])]
        foreign += [page for page in pages if not files.is_ours(page)]
        taken = [path for path in foreign if path.is_file() and path.stat().st_size]
    if taken:
        raise ReportError(
            f"{taken[0]} was not written by jaxcross, and the report would replace it. "
            "Move it, or choose another --output_dir."
        )


def check_template(text: str, name: str) -> None:
    """Raises `ReportError`, with the line, if the user's template cannot work."""
    from jaxcross.reports.markdown import user_template

    user_template.check(text, name)


def remove_rendered(output_dir: Path, keep: frozenset[str] = frozenset()) -> None:
    """Removes the pages and pictures that jaxcross wrote there, but for those named."""
    paths = [output_dir / name for name in (REPORT_FILE, HTML_FILE, BADGE_FILE)]
    paths += output_dir.glob(f"{PLOTS_FOLDER}/*.svg")
    paths += output_dir.glob(f"{store.DETAILS_FOLDER}/*.md")
    for path in paths:
        if path.relative_to(output_dir).as_posix() not in keep and files.is_ours(path):
            with files.writing(path):
                path.unlink()
            if path.parent != output_dir:
                with contextlib.suppress(OSError):  # Goes with its last file.
                    path.parent.rmdir()


def _render(results: Results, template: str | None, texts: dict[str, str]) -> None:
    """Adds to `texts` step by step, so that it holds what was made before a failure."""
    from jaxcross.reports.ci.badge import badge
    from jaxcross.reports.html import page as html_page
    from jaxcross.reports.markdown import page, paging, user_template
    from jaxcross.reports.plots import draw_plots

    plots = draw_plots(results)
    paths = {name: f"{PLOTS_FOLDER}/{name}.svg" for name in plots}
    pages = paging.Pages()
    texts[REPORT_FILE] = page.render(page.parts(results, paths, pages))
    texts.update(pages.texts)
    texts[HTML_FILE] = html_page.render(results)
    texts[BADGE_FILE] = badge(results)
    texts.update({paths[name]: svg for name, svg in plots.items()})
    if template is not None:  # Its variables hold everything, with no linked pages.
        texts[REPORT_FILE] = user_template.render(template, page.parts(results, paths))
        for path in pages.texts:
            del texts[path]
