from dataclasses import replace

import pytest

from jaxcross.reports.diff.compare import Kind, compare
from jaxcross.reports.diff.show import MAX_CHARACTERS, diff_markdown
from jaxcross.reports.results import Accuracy, ConverterInfo, ModelInfo
from tests.reports.samples import (
    IDS,
    LOGITS,
    Page,
    cell,
    doubted,
    harness_run,
    run_of,
    shards_of,
    timing,
    varied,
    with_rows,
)


def test_a_run_does_not_differ_from_itself():
    diff = compare(varied(), varied())
    assert (diff.headline, diff.regressed, diff.versions) == (
        "96 cells compared: no change",
        False,
        {},
    )


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("pass", "mismatch", Kind.BROKE),
        ("pass", "converted", Kind.BROKE),
        ("pass", "unavailable", Kind.BROKE),
        ("converted", "crash", Kind.BROKE),
        ("crash", "pass", Kind.MENDED),
        ("crash", "converted", Kind.MENDED),
        ("crash", "mismatch", Kind.CHANGED),
    ],
)
def test_a_change_of_status(old, new, kind):
    diff = compare(run_of(cell(status=old)), run_of(cell(status=new)))
    assert (list(diff.differences), diff.regressed) == ([kind], kind == Kind.BROKE)


def test_another_selection_is_no_regression_but_a_lost_column_or_cell_is():
    old, new = run_of(cell(), cell(converter="d")), run_of(cell())
    assert (list(compare(old, new).differences), compare(old, new).regressed) == (
        [Kind.REMOVED],
        False,
    )
    assert list(compare(new, old).differences) == [Kind.ADDED]
    assert compare(old, replace(new, left_out={"d": "Not installed."})).regressed
    assert compare(new, replace(new, complete=False)).regressed
    assert compare(new, run_of(cell("other"))).regressed


@pytest.mark.parametrize(
    ("field", "old", "same", "drifted"),
    [
        ("artifact_bytes", 100_000, 104_000, 106_000),
        ("artifact_bytes", 500, 900, 1500),
        ("accuracy", Accuracy(0, 0.001), Accuracy(0, 0.05), Accuracy(0, 0.5)),
        ("accuracy", Accuracy(0, 0.3), Accuracy(0, 0.6), Accuracy(0, 0.01)),
        ("timing", timing(1), timing(2, spread=0.6), timing(2)),
        ("timing", timing(1), timing(3, jax=3e-3), timing(0.5)),
    ],
)
def test_drift_is_told_from_noise(field, old, same, drifted):
    old, same, drifted = (run_of(cell(**{field: value})) for value in (old, same, drifted))
    assert not compare(old, same).differences
    assert list(compare(old, drifted).differences) == [Kind.DRIFTED]
    assert not compare(old, drifted).regressed


def test_a_lossy_cell_drifts_in_decibels():
    lossy = (ConverterInfo("c", lossy=True),)
    runs = [run_of(cell(accuracy=Accuracy(snr_db=db)), converters=lossy) for db in (40, 35)]
    (drift,) = compare(*runs).differences[Kind.DRIFTED]
    assert (drift.old, drift.new) == ("40 dB", "35 dB")


def test_the_comment_fits_however_much_broke():
    rows = [f"{'long/' * 40}{index}" for index in range(400)]
    broken = (cell(row, status="crash", message="@all | " * 50) for row in rows)
    text = diff_markdown(compare(run_of(*map(cell, rows)), run_of(*broken, libraries={"jax": "1"})))
    page = Page(text)
    assert len(text) <= MAX_CHARACTERS
    assert f"And {400 - len(page.rows('Example'))} more." in page.text
    assert page.rows("Library") == [{"Library": "jax", "Old": "0.10.2", "New": "1"}]


def test_a_vanished_row_is_a_regression():
    diff = compare(harness_run("a", "b"), harness_run("a", file="branch/models.py"))
    assert (diff.headline, diff.regressed) == ("1 cell compared: 1 vanished", True)
    assert Page(diff_markdown(diff)).rows("Example") == [
        {"Example": "b", "Cause": "branch/models.py no longer gives this row."}
    ]


@pytest.mark.parametrize(
    "new",
    [
        harness_run("a", "b", only=["a"]),
        shards_of(harness_run("a", "b"), 2)[0],
        harness_run("a", file="other.py"),
        run_of(cell("a")),
    ],
    ids=["filter", "shard", "another file", "no record"],
)
def test_a_row_that_was_not_asked_for_has_not_vanished(new):
    diff = compare(harness_run("a", "b"), new)
    assert (list(diff.differences), diff.regressed) == ([Kind.REMOVED], False)


def test_each_change_of_a_signature_is_named():
    outputs = [replace(IDS, path="output['top']"), replace(LOGITS, dtype="float16")]
    diff = compare(harness_run("a"), harness_run("a", outputs=outputs))
    assert (diff.headline, diff.regressed) == ("1 cell compared: 1 with another signature", True)
    assert [row["Change"] for row in Page(diff_markdown(diff)).rows("Example")] == [
        "output['ids'] is now named output['top'].",
        "output['logits'] was float32[b, 10], and is float16[b, 10].",
    ]


def test_new_code_and_weights_are_named_and_no_regression():
    new = with_rows(harness_run("a", code={"layers.py": "ff"}), model=ModelInfo("a", "9a", "ff"))
    diff = compare(harness_run("a"), new)
    assert diff.cautions == ("The runs differ in the code of layers.py, the weights of a.",)
    assert not diff.regressed


@pytest.mark.parametrize(
    ("old", "new", "kinds"),
    [
        (cell(), doubted(), [Kind.NEW_CAVEAT]),
        (doubted(), cell(), [Kind.LOST_CAVEAT]),
        (doubted(), doubted(message="By another figure."), []),
        (doubted(), doubted(kind="branch"), [Kind.NEW_CAVEAT, Kind.LOST_CAVEAT]),
        (doubted(), cell(status="mismatch"), [Kind.BROKE]),
        (cell(status="crash"), doubted(), [Kind.NEW_CAVEAT, Kind.MENDED]),
    ],
)
def test_caveats_are_compared_by_kind(old, new, kinds):
    diff = compare(run_of(old), run_of(new))
    assert (list(diff.differences), diff.regressed) == (kinds, Kind.BROKE in kinds)
