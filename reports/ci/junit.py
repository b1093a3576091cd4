"""JUnit XML: a test suite for each converter, and a test case for each cell."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from jaxcross.reports import matrix, words
from jaxcross.reports.rerun import command_for
from jaxcross.reports.results import CellResult, Change, ExampleInfo, Gate, Results, Status

_MAX_TEXT = 20_000


def junit_xml(results: Results, *, fail_on_caveat: bool = False) -> str:
    """Returns the XML text. With a gate, what fails it fails here, and known failures are skipped.

    Args:
        fail_on_caveat: Whether any caveat fails its case, whatever the gate expects.
    """
    cases = _Cases(results, fail_on_caveat)
    root = Element("testsuites", name="jaxcross")
    for column in results.converters:
        suite = SubElement(root, "testsuite", name=words.one_line(column.name))
        for row in results.examples:
            cases.add_cell(suite, row, column.name)
    cases.add_run(root)
    for element in (*root, root):
        _add_totals(element)
    del root.attrib["skipped"]  # Jenkins' schema allows it on a suite only.
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


class _Cases:
    """Writes the test cases of one run. Each change that fails the gate goes into one case."""

    def __init__(self, results: Results, fail_on_caveat: bool) -> None:
        self._results, self._fail_on_caveat = results, fail_on_caveat
        self._cells = matrix.by_place(results)
        gate = results.gate or Gate(passed=True)
        failing = (change for change in gate.changes if change.fails)
        self._changes = matrix.group(failing, lambda change: (change.example, change.converter))
        self._reasons = {(f.example, f.converter): f.reason for f in gate.known_failures}

    def add_cell(self, suite: Element, row: ExampleInfo, converter: str) -> None:
        """Adds the case of one cell to its converter's suite."""
        cell = self._cells.get((row.name, converter))
        changes = self._changes.pop((row.name, converter), [])
        case = _case(suite, row.name, cell.seconds if cell else None)
        if cell is None:
            _outcome(case, "error", "no_result", "The cell was selected, and did not run.")
            return
        caveats = [words.cut(line, _MAX_TEXT) for line in words.caveat_lines(cell)]
        body = _body(cell, caveats, command_for(self._results, row, converter))
        for line in caveats:
            value = words.one_line(f"{row.name}: {line}")
            SubElement(_properties(suite), "property", name="caveat", value=value)
        if caveats and self._fail_on_caveat:
            _outcome(case, "failure", "caveat", caveats[0], body)
        elif changes:
            _fail_gate(case, changes, body)
        else:
            self._add_status(case, cell, body)
        if caveats:
            SubElement(case, "system-out").text = words.printable(body)

    def add_run(self, root: Element) -> None:
        """Adds a suite for what is wrong with the run or with whole rows. Call it last."""
        results = self._results
        empty = matrix.checks_nothing(results) and not self._changes
        if results.complete and not empty and not self._changes:
            return
        suite = SubElement(root, "testsuite", name="jaxcross")
        if not results.complete:
            _outcome(_case(suite, "the run"), "error", "incomplete", results.incomplete_reason)
        elif empty:
            _outcome(_case(suite, "the run"), "error", "no_result", words.NO_CELLS)
        for place, changes in self._changes.items():
            _fail_gate(_case(suite, words.place(*place)), changes)

    def _add_status(self, case: Element, cell: CellResult, body: str) -> None:
        if (reason := self._reasons.get((cell.example, cell.converter))) is not None:
            _outcome(case, "skipped", None, f"Known {cell.status}: {reason or cell.message}")
        elif cell.status == Status.CONVERTED:
            _outcome(case, "skipped", None, f"Converted, not run: {cell.message}")
        elif cell.status != Status.PASS and self._results.gate is None:
            tag = "failure" if cell.status.blames_converter else "error"
            _outcome(case, tag, cell.status, cell.message or cell.status, body)


def _body(cell: CellResult, caveats: Sequence[str], rerun: str) -> str:
    paragraphs = [
        *(words.cut(text, _MAX_TEXT) for text in (cell.message, cell.traceback)),
        *(f"Caveat, {line}" for line in caveats),
        f"Log: {cell.log}" if cell.log else "",
        f"Rerun: {rerun}",
    ]
    return "\n\n".join(filter(None, paragraphs))


def _properties(suite: Element) -> Element:
    """Returns a suite's `properties` element. Jenkins' schema allows none in a case."""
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
