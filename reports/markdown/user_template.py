"""`--template`: the user's own layout of the report."""

from __future__ import annotations

import dataclasses
import traceback

import jinja2
from jinja2 import meta, nodes

from jaxcross.reports.errors import ReportError, TemplateError, suggest
from jaxcross.reports.markdown.page import PAGE_TEMPLATE, PageVariables
from jaxcross.reports.results import Results
from jaxcross.reports.templating import environment


def check(text: str, name: str) -> None:
    """Refuses bad syntax, and any filter, variable or field of `results` that does not exist."""
    sandbox = environment(sandboxed=True)
    try:
        tree = sandbox.parse(text)
        sandbox.compile(text)
    except jinja2.TemplateSyntaxError as error:
        raise ReportError(f"{name}:{error.lineno}: {error.message}") from error
    except RecursionError:
        raise ReportError(f"{name}: the template is nested too deeply.") from None
    variables = [field.name for field in dataclasses.fields(PageVariables)]
    unknown = meta.find_undeclared_variables(tree) - set(variables)
    # Jinja2 counts a name that is set inside an `if` as undeclared.
    unknown -= {node.name for node in tree.find_all(nodes.Name) if node.ctx == "store"}
    for node in tree.find_all(nodes.Name):
        if node.name in unknown:
            hint = suggest(node.name, variables)
            raise ReportError(f"{name}:{node.lineno}: there is no variable {node.name!r}. {hint}")
    fields = [field.name for field in dataclasses.fields(Results)]
    for read in tree.find_all(nodes.Getattr):
        if read.node == nodes.Name("results", "load") and read.attr not in fields:
            hint = suggest(read.attr, fields)
            raise ReportError(f"{name}:{read.lineno}: results has no field {read.attr!r}. {hint}")


def render(text: str, parts: PageVariables) -> str:
    """The report in the user's layout.

    If that has no place for caveats, they join the errors. Likewise the choice of a runtime
    joins the measurements.
    """
    try:
        sandbox = environment(sandboxed=True)
        used = _variables(sandbox.parse(text))
        if "caveats" not in used:
            errors = f"{parts.errors}\n\n{parts.caveats}".strip()
            parts = dataclasses.replace(parts, errors=errors)
        if parts.choices and used.isdisjoint({"answer", "choices"}):
            both = f"### Which runtime to ship\n\n{parts.choices}\n\n{parts.measurements}"
            parts = dataclasses.replace(parts, measurements=both.strip())
        return sandbox.from_string(text).render(vars(parts))
    except Exception as error:  # An expression in a template can raise anything.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == "<template>"]
        raise TemplateError(
            f"The template fails{f' at line {lines[-1]}' if lines else ''}: "
            f"{type(error).__name__}: {error}. The results are saved, with the built-in report. "
            "Mend the template and render them again with `jaxcross report`."
        ) from error


def _variables(tree: nodes.Template) -> set[str]:
    """Finds the variables that a template reads: all, if it includes or extends the built-in."""
    if PAGE_TEMPLATE in meta.find_referenced_templates(tree):
        return {field.name for field in dataclasses.fields(PageVariables)}
    return meta.find_undeclared_variables(tree)
