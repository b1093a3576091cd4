import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from jaxcross.reports.ci import job_summary
from jaxcross.reports.ci.badge import badge
from jaxcross.reports.ci.junit import junit_xml
from jaxcross.reports.ci.step import read_checkpoint_location, step_output
from jaxcross.reports.errors import ReportError
from jaxcross.reports.gate.read import parse_baseline
from jaxcross.reports.gate.verdict import judge
from jaxcross.reports.results import Gate, Status
from tests.reports.samples import Page, cell, doubted, expect, run_of, varied

EVERY_STATUS = run_of(*(cell(s.value, status=s, artifact=f"artifacts/{s}") for s in Status))


def gated(results, text):
    return replace(results, gate=judge(results, parse_baseline(text)))


def outcomes(results):
    root = ElementTree.fromstring(junit_xml(results).encode())
    found = {case.get("name"): "".join(c.tag for c in case) for case in root.iter("testcase")}
    totals = [root.get(name) for name in ("tests", "failures", "errors")]
    totals.append(str(sum(int(suite.get("skipped")) for suite in root)))
    tags = list(found.values())
    assert totals == [
        str(n) for n in (len(tags), *map(tags.count, ("failure", "error", "skipped")))
    ]
    return found


def test_junit_without_a_baseline():
    others = {"pass": "", "converted": "skipped", "model_error": "error", "unavailable": "error"}
    assert outcomes(EVERY_STATUS) == {s: others.get(s, "failure") for s in Status}


def test_junit_fails_where_the_gate_does():
    cells = cell("known", status="crash"), cell("new", status="crash"), cell("mended")
    results = run_of(*cells, left_out={"iree": "Not installed."})
    baseline = 'converters = ["iree"]\n' + expect(["known", "mended"])
    expected = {"known": "skipped", "new": "failure", "mended": "", "* with iree": "failure"}
    assert outcomes(gated(results, baseline)) == expected


def test_junit_of_an_incomplete_run_is_not_green():
    results = replace(run_of(cell(), cell("n")), cells=(cell(),), complete=False)
    assert outcomes(results) == {"m": "", "n": "error", "the run": "error"}


def test_junit_has_only_what_jenkins_schema_allows():
    # Of what junit-10.xsd in Jenkins' xUnit plugin allows: attributes, and then children.
    totals, outcome = "name time tests failures errors", ("type message", "")
    allowed = {
        "testsuites": (totals, "testsuite"),
        "testsuite": (f"{totals} skipped", "properties testcase"),
        "properties": ("", "property"),
        "property": ("name value", ""),
        "testcase": ("name classname time", "skipped error failure system-out"),
        **dict.fromkeys(("skipped", "error", "failure"), outcome),
        "system-out": ("", ""),
    }
    root = ElementTree.fromstring(junit_xml(run_of(*EVERY_STATUS.cells, doubted())).encode())
    assert {element.tag for element in root.iter()} == set(allowed)
    for element in root.iter():
        attributes, children = (set(names.split()) for names in allowed[element.tag])
        assert set(element.attrib) <= attributes
        assert {child.tag for child in element} <= children


def test_junit_is_valid_whatever_a_log_holds():
    wild = "".join(map(chr, range(160))) + "\ud800\uffff]]>\x1b[31m"
    xml = junit_xml(run_of(cell(wild, wild, "crash", message=wild, traceback=wild, log=wild)))
    assert "\\x00\\x01" in ElementTree.fromstring(xml.encode()).find(".//failure").text


def test_the_job_summary_has_no_links_that_github_cannot_follow():
    page = Page(job_summary.job_summary(gated(varied(), "")))
    assert page.texts("h2") == ["jaxcross: 72 of 96 cells pass"]
    assert all(page.rows(head) for head in ("Change", "Model", "Example", "Format", "Cause"))
    assert not page.attributes("a", "href")


@pytest.mark.parametrize("room", [3000, 500])
def test_the_job_summary_keeps_within_the_room_that_is_left(tmp_path, room):
    earlier = "x" * (job_summary.MAX_BYTES - room)
    (tmp_path / "summary").write_text(earlier)
    job_summary.append_job_summary(gated(varied(), ""), tmp_path / "summary")
    added = (tmp_path / "summary").read_text().removeprefix(earlier)
    assert len(added.encode()) <= room
    assert "The gate fails" in added
    assert "size limit" in added


@pytest.mark.parametrize(
    ("results", "text", "colour"),
    [
        (run_of(cell()), "1/1 pass", "#1a7f37"),
        (run_of(cell(), cell("n", status="converted")), "1/2 pass", "#9a6700"),
        (run_of(cell(), complete=False), "1/1 pass, incomplete", "#cf222e"),
        (run_of(cell(status="crash"), gate=Gate(True)), "0/1 pass", "#1a7f37"),
        (run_of(cell(), gate=Gate(False)), "1/1 pass", "#cf222e"),
    ],
)
def test_the_badge(results, text, colour):
    svg = ElementTree.fromstring(badge(results))
    assert (svg.findall(".//{*}text")[1].text, svg.findall(".//{*}rect")[2].get("fill")) == (
        text,
        colour,
    )


def test_the_step_output(tmp_path):
    output = json.loads(step_output(EVERY_STATUS, str(tmp_path), gate_passed=False, markdown=False))
    counts = dict.fromkeys(Status, 1)
    parameters = {"gate_passed": False, "total": 9, "passed": 1, "failed": 7, "counts": counts}
    assert output["parameterValues"] == {**parameters, "caveats": 0}
    uris = {name: [a["uri"] for a in v["artifacts"]] for name, v in output["artifacts"].items()}
    assert uris == {
        "results": [f"{tmp_path}/results.json"],
        "models": [f"{tmp_path}/artifacts/pass", f"{tmp_path}/artifacts/converted"],
    }


def artifacts(*uris):
    return {"artifacts": {"model": {"artifacts": [{"name": "x", "uri": uri} for uri in uris]}}}


@pytest.mark.parametrize(
    ("data", "location"),
    [
        (artifacts("gs://bucket/run"), "gs://bucket/run"),
        (artifacts("file:///data/a%20b"), "/data/a b"),
        ({"parameterValues": {"model": "/a"}}, "/a"),
        ({"parameter_values": {"model": "/a"}, "artifacts": None}, "/a"),
        ({"parameters": {"model": {"stringValue": "/a"}}}, "/a"),
    ],
)
def test_a_checkpoints_location_from_a_step(tmp_path, data, location):
    (tmp_path / "a:b.json").write_text(json.dumps(data))
    assert read_checkpoint_location(f"{tmp_path}/a:b.json:model") == location


@pytest.mark.parametrize(
    ("spec", "data", "cause"),
    [
        ("s.json", {}, "is not FILE:NAME"),
        ("other.json:model", {}, "No such file"),
        ("s.json:model", [], "not in the format"),
        ("s.json:model", {}, "no artifacts"),
        ("s.json:modle", artifacts("a"), "Did you mean 'model'"),
        ("s.json:model", artifacts("a", "b"), "holds 2 artifacts"),
        ("s.json:model", {"parameterValues": {"model": 3}}, "neither"),
    ],
)
def test_a_step_that_names_no_checkpoint(tmp_path, spec, data, cause):
    (tmp_path / "s.json").write_text(json.dumps(data))
    with pytest.raises(ReportError, match=cause):
        read_checkpoint_location(f"{tmp_path}/{spec}")
