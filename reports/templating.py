"""The Jinja2 environment of everything in templates/report/."""

from __future__ import annotations

import functools
import shlex
from pathlib import Path

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from jaxcross.reports import escape, words
from jaxcross.reports.store import HTML_FILE

FOLDER = Path(__file__).parent.parent / "templates"
_FILTERS = (
    escape.text,
    escape.code,
    escape.block,
    escape.phrase,
    escape.url,
    words.brief,
    words.duration,
    words.number,
    words.size,
)


@functools.cache
def environment(sandboxed: bool = False) -> jinja2.Environment:
    """The environment. A user's template is data rather than code, so it gets a sandbox."""
    result = (SandboxedEnvironment if sandboxed else jinja2.Environment)(
        loader=jinja2.FileSystemLoader(FOLDER),
        undefined=jinja2.StrictUndefined,
        autoescape=jinja2.select_autoescape(["svg.jinja", "html.jinja"], default_for_string=False),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    result.filters.update({function.__name__: function for function in _FILTERS}, shell=shlex.join)
    result.globals.update(
        anchor=escape.anchor, count=words.count, NO_CELLS=words.NO_CELLS, HTML_FILE=HTML_FILE
    )
    return result


def render_template(name: str, /, **variables: object) -> str:
    """Renders one of the built-in templates."""
    return environment().get_template(name).render(variables)
