"""Stored baselines and results gate as they did when they were written."""

from dataclasses import replace
from pathlib import Path

import pytest

from jaxcross.reports import store
from jaxcross.reports.gate.read import parse_baseline, read_baseline
from jaxcross.reports.gate.update import update_baseline
from jaxcross.reports.gate.verdict import judge

pytestmark = pytest.mark.quick

DATA = Path(__file__).parents[1] / "data"


@pytest.mark.parametrize("strict", [False, True])
def test_files_without_rows(strict):
    results, baseline = (
        store.load(DATA / "results_v1.json"),
        read_baseline(DATA / "baseline_v1.toml"),
    )
    gate = judge(results, baseline, strict=strict)
    assert gate.passed != strict
    assert [(change.kind, change.example) for change in gate.changes] == [
        ("unexpected_pass", "zoo/net0"),
        ("stale_entry", "zoo/removed"),
    ]
    assert [failure.reason for failure in gate.known_failures] == ["Symbolic padding."]
    assert not parse_baseline(update_baseline(baseline, results).text).rows


def test_files_with_rows_and_caveats():
    results = store.load(DATA / "results_v1_rows.json")
    baseline = read_baseline(DATA / "baseline_v1_rows.toml")
    assert judge(results, baseline, strict=True, fail_on_caveat=True).changes == ()
    assert update_baseline(baseline, results).text == baseline.text
    (row,) = results.examples
    other = replace(row, signature=replace(row.signature, inputs=()))
    assert not judge(replace(results, examples=(other,)), baseline).passed


def test_a_baseline_without_rows_asks_nothing_of_signatures_or_caveats():
    results = store.load(DATA / "results_v1_rows.json")
    assert judge(results, parse_baseline('converters = ["stablehlo"]'), strict=True).passed
