import shlex
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcross.reports import escape
from jaxcross.reports.gate.read import parse_baseline
from jaxcross.reports.gate.verdict import judge
from jaxcross.reports.markdown import page, tables
from jaxcross.reports.rerun import command_for
from jaxcross.reports.results import (
    ConverterInfo,
    Culprit,
    ExampleInfo,
    Fault,
    FaultKind,
    Finding,
    RunInfo,
    Status,
)
from tests.reports.samples import DOZEN, HOSTILE, Page, cell, expect, run_of, varied


def markdown(results):
    return page.render(page.parts(results, {}))


def rendered(*cells, **fields):
    return Page(markdown(run_of(*cells, **fields)))


@pytest.fixture(scope="module")
def full():
    return Page(markdown(varied()))


@pytest.mark.quick
def test_each_status_has_its_mark():
    rows = rendered(*(cell(status, status=status) for status in Status)).rows("Example", "c")
    marks = {"pass": "YES", "model_error": "model error"}
    marks |= {word: word for word in ("converted", "unavailable")}
    assert {row["Example"]: row["c"] for row in rows} == {s: marks.get(s, "NO") for s in Status}


def test_a_dozen_columns_make_two_tables_by_format(full):
    first, second = full.rows("Example", DOZEN[0])[0], full.rows("Example", DOZEN[5])[0]
    assert [*first, *second] == ["Example", *DOZEN[:5], *DOZEN[10:], "Example", *DOZEN[5:10]]
    assert "TensorFlow · TF.js · LiteRT" in full.texts("strong")


def test_a_cached_cell_has_no_mark_of_its_own():
    assert markdown(run_of(cell(cached=True))) == markdown(run_of(cell()))


@pytest.mark.parametrize(
    "fact",
    [
        "72 of 96 cells pass",
        "2026-03-04 05:06 UTC",
        "jax 0.10.2",
        "Some CPU, 2 cores",
        "coreml: coremltools is not installed.",
        "Runs in iree.",
        "opset=17: The ONNX opset.",
        "YES L",
        "Weak check",
        "s3://b/c",
        "scatter-add at gnn.py:31 in Net/Pool_0: f32[8,4]",
    ],
)
def test_the_report_states(full, fact):
    assert fact in full.text


def test_its_figures_and_links(full):
    assert [r["Passes"] for r in full.rows("Format") if r["Converter"] == "stablehlo"] == ["7 of 8"]
    assert full.rows("Example", "Runtime")[0]["Median"] == "1 ms"
    assert full.rows("Example", "Converter", "Status")[0]["Top-1"] == "100.0%"
    assert {"logs/1-1.log", "repro/a/repro.py"} <= set(full.attributes("a", "href"))
    assert full.text.count("TypeError: bad shapes") == 1
    full.check_anchors()


def test_each_no_leads_to_its_own_error_though_names_differ_only_in_punctuation():
    names = ["m_[(b _) (_)]", "m_[(_ _) (b)]", "m_[(_ b) (_)]", "M_[(b _) (_)]", "summary"]
    text = markdown(run_of(*(cell(n, status="crash", message=f"<{n}>") for n in names)))
    Page(text).check_anchors()
    table = Page(text.partition("## Summary")[2])
    links = [link for link in table.attributes("a", "href") if link.startswith("#cause")]
    for name, link in zip(names, links, strict=True):
        assert Page(text.partition(f'id="{link[1:]}"></a>')[2]).texts("pre")[0] == f"<{name}>\n"


def test_names_and_messages_stay_text():
    message = f"```\n# {HOSTILE}\n````\n<script>"
    findings = (Finding(HOSTILE, (Culprit(*[HOSTILE] * 4),), "javascript:x"),)
    more = {"message": message, "notes": (HOSTILE,), "log": "logs/a b).log", "findings": findings}
    cells = [cell(row, HOSTILE, "run_error", **more) for row in (HOSTILE, "two\nlines")]
    results = run_of(*cells, converters=(ConverterInfo(HOSTILE, "Takes <b> and `<b>`.\n\n```"),))
    shown = Page(markdown(replace(results, gate=judge(results, parse_baseline("")))))
    name = HOSTILE.replace("\x07", "\\x07")
    assert shown.rows("Example", name)[0] == {"Example": name, name: "NO N"}
    assert shown.rows("Note")[0]["Note"] == name
    assert message.replace("\x07", "\\x07") + "\n" in shown.texts("pre")
    assert not shown.texts("b") + shown.texts("script") + shown.texts("h1")[1:]
    files = {link for link in shown.attributes("a", "href") if link[0] != "#"}
    assert files == {"logs/a%20b%29.log", "javascript%3Ax", "convert_models_results.html"}
    assert shown.texts("h2")[-1] == "Environment"


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.text("ab1 .|`\\*_[]()<>&#!~-+=", min_size=1, max_size=12).map(str.strip).filter(bool))
def test_any_text_survives_a_table(text):
    (row,) = Page(tables.table("ab", [[escape.text(text), escape.code(text)]])).rows("a")
    assert row["a"].split() == row["b"].split() == text.split()
    assert Page(escape.text(text)).texts("p") == [text]


def test_failures_with_one_cause_stand_together():
    in_trial = Fault(FaultKind.ERROR, "Node 7 (SCATTER) failed.", "trial 2 (b=1)")
    shown = rendered(
        cell("a", "x", "run_error", message="Node 12 (SCATTER) failed."),
        cell("a", "y", "run_error", message="Node 12 (SCATTER) failed."),
        cell("b", "x", "run_error", message=in_trial.message, fault=in_trial),
        cell("b", "y", "run_error", message="Node 7 (GATHER) failed."),
        *(cell(row, "z", "mismatch", message="3 of 9 differ.") for row in "ab"),
    )
    assert shown.texts("h4") == [
        "x and y cannot run 2 models",
        "z differs from JAX on a",
        "y cannot run b",
        "z differs from JAX on b",
    ]
    assert shown.text.count("Node 12 (SCATTER)") == 1
    assert [
        tuple(row.values()) for row in shown.rows("Example", "Converter", "Its own message")
    ] == [
        ("a", "x", ""),
        ("a", "y", ""),
        ("b", "x", "In trial 2 (b=1): Node 7 (SCATTER) failed."),
    ]


def test_pages_of_error_are_cut_and_keep_both_ends():
    message = "\n".join(["start", *["%0 = stablehlo.add " * 500] * 500, "end"])
    first, shown, _ = rendered(cell(status="crash", message=message)).texts("pre")
    assert first == "start\n"
    assert (shown[:5], shown[-4:], len(shown) < 10_000) == ("start", "end\n", True)
    assert max(map(len, shown.splitlines())) <= 120


def test_the_rerun_command_survives_a_shell():
    name = "it's_[(4*b $HOME)]; `x`"
    results = run_of(cell(name, "a+b", "crash"), run=RunInfo(command=("printf", "%s\\n")))
    (command,) = Page(markdown(results)).texts("pre")
    printed = subprocess.check_output(command, shell=True, text=True)
    assert printed.splitlines() == [f"--examples={name}", "--converters=a+b"]
    stepped = run_of(cell(), examples=(ExampleInfo("m", select=("--examples=n", "--step=3")),))
    command = command_for(stepped, stepped.examples[0], "c")
    assert shlex.split(command)[1:3] == ["--examples=n", "--step=3"]


def test_an_incomplete_run_says_so_first():
    shown = rendered(cell("a", "x"), cell("b", "y"), complete=False, incomplete_reason="Stopped.")
    assert shown.texts("p")[0] == "This report is incomplete. Stopped."
    assert shown.rows("Example")[0]["y"] == "no result"


def test_with_a_baseline_the_report_opens_with_the_gate():
    results = run_of(cell(status="crash"), cell("n", status="timeout"))
    gate = judge(results, parse_baseline(expect(reason='"Theirs."')), update_command=["x", "a b"])
    shown = Page(markdown(replace(results, gate=gate)))
    assert "The gate fails: new failure (1). See the changes." in shown.texts("p")[:3]
    assert shown.texts("h4")[:2] == ["New: c times out on n", "c crashes on m"]
    shown.check_anchors()
    assert [(row["Change"], row["Example"]) for row in shown.rows("Change")] == [
        ("new failure", "n")
    ]
    assert shown.texts("pre")[0] == "x 'a b'\n"
    assert "The baseline expects this: Theirs." in shown.text


def test_a_note_on_most_of_a_column_is_listed_and_only_rare_ones_are_marked():
    shown = rendered(
        *(cell(row, notes=("Ran on wasm.",)) for row in "abcde"), cell(notes=("Weak.",))
    )
    assert [row["c"] for row in shown.rows("Example", "c")] == ["YES"] * 5 + ["YES N"]
    assert [row["Examples"] for row in shown.rows("Note")] == ["all but m", "m"]
