"""A caveat shows wherever a cell does, and its message stays text."""

import csv
import io
import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from jaxcross.harness.api.checked import Checked
from jaxcross.reports import terminal
from jaxcross.reports.ci.badge import badge
from jaxcross.reports.ci.job_summary import job_summary
from jaxcross.reports.ci.junit import junit_xml
from jaxcross.reports.ci.step import step_output
from jaxcross.reports.diff.compare import compare
from jaxcross.reports.diff.show import diff_markdown
from jaxcross.reports.gate.read import parse_baseline
from jaxcross.reports.gate.update import update_baseline
from jaxcross.reports.gate.verdict import judge
from jaxcross.reports.markdown.page import parts
from jaxcross.reports.spreadsheet import to_csv
from jaxcross.reports.store import REPORT_FILE
from jaxcross.reports.write import write_report
from tests.reports.samples import HOSTILE, Page, cell, doubted, expect, run_of, timing

pytestmark = pytest.mark.quick

SHOWN = HOSTILE.removesuffix(" \x07")
RESULTS = run_of(doubted(message=f"{HOSTILE}\n```\n# ]]>"), cell(converter="d"))


def gated(text, **options):
    return replace(RESULTS, gate=judge(RESULTS, parse_baseline(text), **options))


def test_the_report_marks_it_and_links_to_it(tmp_path):
    write_report(gated(""), tmp_path)
    page = Page((tmp_path / REPORT_FILE).read_text())
    assert page.rows("Example", "c")[0] == {"Example": "m", "c": "YES?", "d": "YES"}
    assert "2 of 2 cells pass (1 with a caveat)" in page.text
    assert any(SHOWN in text and "# ]]>" in text for text in page.texts("pre"))
    assert "jaxcross explain --examples=m --converters=c\n" in page.texts("pre")
    assert SHOWN in page.rows("Change")[0]["Detail"]
    page.check_anchors()


@pytest.mark.parametrize("template", ["{{errors}}", "{{caveats}}\n\n{{errors}}"])
def test_a_users_template_shows_it_once(template, tmp_path):
    write_report(RESULTS, tmp_path, template="{{table}}\n\n" + template)
    page = Page((tmp_path / REPORT_FILE).read_text())
    assert page.text.count(SHOWN) == 1
    page.check_anchors()


@pytest.mark.parametrize(
    "markdown",
    [job_summary(RESULTS), diff_markdown(compare(run_of(cell()), RESULTS))],
    ids=["job summary", "diff"],
)
def test_it_stays_text_in_a_table(markdown):
    page = Page(markdown)
    assert any(f"probe: {SHOWN}" in text for text in page.texts("td"))
    assert not page.texts("b")


def test_the_terminal():
    terminal.print_summary(RESULTS, stream := io.StringIO())
    lines = stream.getvalue().splitlines()
    assert ["m", "YES?", "YES"] in [line.split() for line in lines]
    assert "caveat (probe): m with c" in lines
    assert "\x07" not in stream.getvalue()


def test_a_recommended_runtime_keeps_its_caveat():
    results = run_of(replace(doubted(), artifact_bytes=1500, timing=timing(1e-3)))
    assert parts(results, {}).choices.count("(caveat)") == 2
    terminal.print_summary(results, stream := io.StringIO())
    assert "Fastest for m: c (1 ms, with a caveat)" in stream.getvalue()


def test_the_spreadsheet_and_the_python_result():
    doubtful, clean = csv.DictReader(io.StringIO(to_csv(RESULTS)))
    assert (doubtful["status"], clean["caveats"]) == ("pass", "")
    assert doubtful["caveats"].startswith(f"probe: {SHOWN}")
    checked = Checked(**vars(RESULTS))
    assert (checked.failures, checked.with_caveats) == ([], [RESULTS.cells[0]])
    assert "&lt;b&gt;d" in checked._repr_html_()


@pytest.mark.parametrize(
    ("xml", "failures"),
    [
        (junit_xml(RESULTS), "0"),
        (junit_xml(RESULTS, fail_on_caveat=True), "1"),
        (junit_xml(gated("", fail_on_caveat=True)), "1"),
        (junit_xml(gated(expect(status="pass", caveats='"Probe "'), fail_on_caveat=True)), "0"),
    ],
    ids=["shown", "refused", "unexpected", "expected"],
)
def test_junit(xml, failures):
    root = ElementTree.fromstring(xml.encode())
    assert (root.get("failures"), root[0].get("skipped")) == (failures, "0")
    assert SHOWN in root.find(".//property[@name='caveat']").get("value")
    assert SHOWN in root.findtext(".//system-out")


def test_the_badge_and_the_step():
    assert "2/2 pass (1 with a caveat)" in badge(RESULTS)
    step = json.loads(step_output(RESULTS, "/out", gate_passed=True, markdown=False))
    assert step["parameterValues"]["caveats"] == 1


@pytest.mark.parametrize(
    "text",
    [
        "",
        expect(status="mismatch"),
        expect(status=["pass", "timeout"]),
        expect(converter="*", status="pass", caveats='"probe"'),
        expect(status="pass", caveats='["branch"]'),
    ],
)
def test_an_update_records_it_and_its_end(text):
    for results in (RESULTS, run_of(cell(), cell(converter="d"))):
        text = update_baseline(parse_baseline(text), results).text
        assert judge(results, parse_baseline(text), fail_on_caveat=True).changes == ()
