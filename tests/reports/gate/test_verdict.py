import re
from dataclasses import replace
from pathlib import Path

import pytest

from jaxcross.reports.gate.read import parse_baseline
from jaxcross.reports.gate.verdict import judge
from jaxcross.reports.results import Accuracy, RunInfo
from tests.reports.samples import (
    LOGITS,
    cell,
    doubted,
    expect,
    harness_run,
    run_of,
    shards_of,
    timing,
)

pytestmark = pytest.mark.quick

MANUAL = (Path(__file__).parents[3] / "docs/ci.md").read_text()


def table_under(first_head):
    lines = re.search(rf"^\| {first_head} \|.*\n.*\n((\|.*\n)+)", MANUAL, re.MULTILINE)[1]
    return [[text.strip() for text in line.split("|")[1:-1]] for line in lines.splitlines()]


def outcome(results, text, fail_on_caveat=False):
    """What is reported, and the verdict without and with --strict_baseline."""
    baseline = replace(parse_baseline(text), folder=Path(__file__).parent)
    gates = [
        judge(results, baseline, strict=s, fail_on_caveat=fail_on_caveat) for s in (False, True)
    ]
    reported = [change.kind.label for change in gates[0].changes]
    reported += ["known failure"] * len(gates[0].known_failures)
    return [", ".join(reported) or "nothing", *("passes" if g.passed else "fails" for g in gates)]


@pytest.mark.parametrize("line", table_under("Expected"), ids=lambda line: "/".join(line[:2]))
@pytest.mark.parametrize("failure", ["mismatch", "convert_error", "timeout", "model_error"])
def test_the_manuals_truth_table_of_cells(line, failure):
    expected, result = (re.findall(r"`(\w+)`", s.replace("mismatch", failure)) for s in line[:2])
    results = run_of(cell(status=result[0])) if result else replace(run_of(cell()), cells=())
    assert outcome(results, expect(status=expected) if expected else "") == line[2:]


PASSING = run_of(cell(artifact_bytes=2000))
WITHOUT_IREE = replace(PASSING, left_out={"iree": "iree is not installed."})
FILTERED = replace(
    PASSING, run=RunInfo(registered_examples=("m", "n"), registered_converters=("c",))
)
BUDGET = '[[budget]]\nexample = "*"\nconverter = "*"\n'
ROW = '[[row]]\nexample = "b"\nharness_file = "models.py"\n'
SITUATIONS = {
    "A row is gone": (harness_run("a"), ROW),
    "A row is outside": (harness_run("a", "b", only=["a"]), ROW),
    "A row's harness file": (harness_run("a", file="other.py"), ROW),
    "An input or output": (harness_run("b"), f'{ROW}outputs = ["{LOGITS.path}: float32[b, 10]"]'),
    "A cell has a kind": (run_of(doubted()), ""),
    "The same, with": (run_of(doubted()), "", True),
    "A cell passes without": (PASSING, expect(status="pass", caveats='["probe"]')),
    "The results hold no": (run_of(), ""),
    "A shard was dealt": (shards_of(PASSING, 2)[1], ""),
    "An expected converter": (WITHOUT_IREE, 'converters = ["c", "iree"]'),
    "Any other converter": (WITHOUT_IREE, 'converters = ["c"]\n' + expect(converter="iree")),
    "An entry matches no": (PASSING, expect("renamed")),
    "An entry's cells are": (FILTERED, expect("n")),
    "An entry's `versions`": (PASSING, expect(versions='{ jax = ">=0.11" }')),
    "A cell is over": (PASSING, BUDGET + "max_artifact_bytes = 1999"),
    "A budget's figure": (PASSING, BUDGET + "max_jax_ratio = 2"),
    "The run is incomplete": (replace(PASSING, complete=False), ""),
}


@pytest.mark.parametrize("line", table_under("Situation"), ids=lambda line: line[0])
def test_the_manuals_truth_table_of_situations(line):
    (situation,) = [case for start, case in SITUATIONS.items() if line[0].startswith(start)]
    assert outcome(*situation) == line[1:]


def test_the_manuals_baseline_reads():
    baseline = parse_baseline(re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1])
    assert [entry.line for entry in baseline.expectations] == [4, 10, 22]
    assert baseline.budgets[0].max_artifact_bytes == 2_500_000


def test_without_a_list_the_converters_that_entries_name_are_expected():
    assert outcome(WITHOUT_IREE, expect(converter="iree"))[:2] == ["dropped converter", "fails"]


def test_a_results_file_that_lists_no_registry_has_no_stale_entries():
    assert outcome(replace(PASSING, run=RunInfo()), expect("other"))[0] == "nothing"


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("net_[(4*b)]", ["net_[(4*b)]"]),
        ("net_[(b, ...)]", ["net_[(b ...)]"]),
        ("net_[(b*", ["net_[(b ...)]"]),
        ("ne?", ["net"]),
        (["net", "*b)]"], ["net", "net_[(4*b)]", "net_[(4 b)]"]),
    ],
)
def test_names_with_brackets_and_stars(pattern, matched):
    rows = ["net", "net_[(4*b)]", "net_[(4 b)]", "net_[(b ...)]"]
    results = run_of(*(cell(row, status="crash") for row in rows))
    gate = judge(results, parse_baseline(expect(pattern)))
    assert [failure.example for failure in gate.known_failures] == matched


@pytest.mark.parametrize(
    "text",
    [
        expect() + expect("*", status="timeout"),
        expect(versions='{ JAX = "<0.11" }') + expect(status="timeout"),
        expect("*", status="timeout") + expect("m*"),
    ],
    ids=["exact", "versions", "last"],
)
def test_the_closest_entry_decides(text):
    assert outcome(run_of(cell(status="crash")), text)[0] == "known failure"


@pytest.mark.parametrize(
    ("version", "holds"), [("0.12.0.dev3", True), ("0.10.2", False), ("?", False)]
)
def test_version_ranges(version, holds):
    results = run_of(cell(status="crash"), libraries={"ai-edge-litert": version})
    baseline = parse_baseline(expect(versions='{ ai_edge_litert = ">=0.11" }'))
    assert judge(results, baseline).passed == holds


@pytest.mark.parametrize(
    ("key", "within", "over"),
    [
        ("max_artifact_bytes", '"2 kB"', '"1.9 kB"'),
        ("min_snr_db", 40, 40.5),
        ("max_jax_ratio", 2, 1.9),
    ],
)
def test_budgets(key, within, over):
    measured = {"artifact_bytes": 2000, "accuracy": Accuracy(snr_db=40), "timing": timing(2e-3)}
    results = run_of(cell(**measured))
    assert outcome(results, f"{BUDGET}{key} = {within}")[0] == "nothing"
    assert outcome(results, f"{BUDGET}{key} = {over}")[0] == "over budget"
    failing = run_of(cell(status="crash", **measured))
    assert outcome(failing, f"{expect()}{BUDGET}{key} = {over}")[0] == "known failure"


def test_the_update_command_is_offered_only_where_it_would_help():
    def offered(status, **fields):
        results = run_of(cell(status=status), **fields)
        return judge(results, parse_baseline(""), update_command=["x"])

    assert offered("crash").update_command == ("x",)
    assert offered("unavailable").update_command == ()
    assert offered("crash", complete=False).update_command == ()
