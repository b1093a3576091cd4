"""JUnit XML: a test suite for each converter, and a test case for each cell."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from jaxcross.reports import matrix, words
from jaxcross.reports.rerun import command_for
from jaxcross.reports.results import CellResult, Change, Results, Status

_MAX_TEXT = 20_000


def junit_xml(results: Results, *, fail_on_caveat: bool = False) -> str:
    """The XML text. With a gate, what fails the gate fails here, and known failures are skipped.

    Args:
        fail_on_caveat: Whether any caveat fails its case, whatever the gate expects.
    """
    cells = matrix.by_place(results)
    failing = [change for change in results.gate.changes if change.fails] if results.gate else []
    changes = matrix.group(failing, lambda change: (change.example, change.converter))
    known = results.gate.known_failures if results.gate else ()
    reasons = {(failure.example, failure.converter): failure.reason for failure in known}
    root = Element("testsuites", name="jaxcross")
    for column in results.converters:
        suite = SubElement(root, "testsuite", name=words.one_line(column.name))
        for row in results.examples:
            place = row.name, column.name
            cell = cells.get(place)
            case = _case(suite, row.name, cell.seconds if cell else None)
            own = changes.pop(place, [])
            if cell is None:
                _outcome(case, "error", "no_result", "The cell was selected, and did not run.")
                continue
            log = f"Log: {cell.log}" if cell.log else ""
            rerun = f"Rerun: {command_for(results, row, column.name)}"
            text = [words.cut(part, _MAX_TEXT) for part in (cell.message, cell.traceback)]
            caveats = [words.cut(line, _MAX_TEXT) for line in words.caveat_lines(cell)]
            said = [f"Caveat, {line}" for line in caveats]
            body = "\n\n".join(filter(None, [*text, *said, log, rerun]))
            for line in caveats:
                value = words.one_line(f"{row.name}: {line}")
                SubElement(_properties(suite), "property", name="caveat", value=value)
            if caveats and fail_on_caveat:
                _outcome(case, "failure", "caveat", caveats[0], body)
            else:
                _judge(case, cell, own, reasons.get(place), results.gate is not None, body)
            if caveats:
                SubElement(case, "system-out").text = words.printable(body)
    empty = matrix.checks_nothing(results) and not changes
    if changes or empty or not results.complete:
        suite = SubElement(root, "testsuite", name="jaxcross")
        if not results.complete:
            _outcome(_case(suite, "the run"), "error", "incomplete", results.incomplete_reason)
        elif empty:
            _outcome(_case(suite, "the run"), "error", "no_result", words.NO_CELLS)
        for (example, converter), own in changes.items():
            _fail_gate(_case(suite, words.place(example, converter)), own)
    for element in (*root, root):
        _add_totals(element)
    del root.attrib["skipped"]  # Jenkins' schema allows it on a suite only.
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _judge(
    case: Element,
    cell: CellResult,
    changes: Sequence[Change],
    reason: str | None,
    gated: bool,
    body: str,
) -> None:
    if changes:
        _fail_gate(case, changes, body)
    elif reason is not None:
        _outcome(case, "skipped", None, f"Known {cell.status}: {reason or cell.message}")
    elif cell.status == Status.CONVERTED:
        _outcome(case, "skipped", None, f"Converted, not run: {cell.message}")
    elif cell.status != Status.PASS and not gated:
        tag = "failure" if cell.status.blames_converter else "error"
        _outcome(case, tag, cell.status, cell.message or cell.status, body)


def _properties(suite: Element) -> Element:
    """Jenkins' schema allows properties in a suite, and not in a case."""
    if suite[0].tag != "properties":
        suite.insert(0, Element("properties"))
    return suite[0]


def _case(suite: Element, name: str, seconds: float | None = None) -> Element:
    attributes = {"name": words.one_line(name), "classname": suite.attrib["name"]}
    return SubElement(suite, "testcase", attributes, time=f"{seconds or 0:.3f}")


def _fail_gate(case: Element, changes: Sequence[Change], body: str = "") -> None:
    details = "\n".join(change.detail for change in changes)
    _outcome(case, "failure", changes[0].kind, details, f"{details}\n\n{body}".strip())


def _outcome(case: Element, tag: str, kind: str | None, message: str, body: str = "") -> None:
    element = SubElement(case, tag, message=words.brief(message, 300))
    if kind:
        element.set("type", str(kind))
    element.text = words.printable(body) or None


def _add_totals(element: Element) -> None:
    tags = Counter(child.tag for child in element.iter())
    totals = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    element.attrib.update({name: str(tags[tag]) for name, tag in totals.items()})
    seconds = sum(float(case.attrib["time"]) for case in element.iter("testcase"))
    element.set("time", f"{seconds:.3f}")
