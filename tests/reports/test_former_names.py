"""What earlier releases stored under the former names of columns still opens.

The folders `first_release` and `second_release` hold files that those releases wrote.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from jaxcross.converters.registry import is_built_in
from jaxcross.harness.cli import flag_files
from jaxcross.reports import matrix, store
from jaxcross.reports.former_names import FORMER_NAMES
from jaxcross.reports.gate.read import parse_baseline, read_baseline
from jaxcross.reports.gate.update import update_baseline
from jaxcross.reports.gate.verdict import judge
from jaxcross.reports.results import RunInfo
from tests.reports.samples import cell, expect, run_of, save
from tests.support import jaxcross

pytestmark = pytest.mark.quick

DATA = Path(__file__).with_name("data")
FIRST, SECOND = DATA / "first_release", DATA / "second_release"
TODAY = (*FORMER_NAMES.values(), "jax2tflite", "jax2tflite+flex", "jax2onnx")


def run_today(*cells, **fields):
    run = RunInfo(registered_examples=("m", "n"), registered_converters=TODAY)
    return run_of(*cells, run=run, **fields)


def changes(text, *cells, **fields):
    gate = judge(run_today(*cells, **fields), parse_baseline(text), strict=True)
    return [(change.kind, change.converter) for change in gate.changes]


def updated(text, *cells):
    return update_baseline(parse_baseline(text), run_today(*cells)).text


def names(results):
    return [column.name for column in results.converters]


def test_each_former_name_stands_for_a_column_and_is_none_itself():
    assert all(map(is_built_in, FORMER_NAMES.values()))
    assert not any(map(is_built_in, FORMER_NAMES))


@pytest.mark.parametrize(
    ("release", "columns"),
    [
        (FIRST, "tensorflow litert litert+int8 tfjs stablehlo"),
        (SECOND, "jax2onnx_noxla onnx onnx@openvino litert litert+fp16 tfjs"),
    ],
)
def test_stored_results_keep_every_cell_and_its_files(release, columns, tmp_path):
    stored = json.loads((release / "results.json").read_text())["cells"]
    old = shutil.copytree(release, tmp_path / "old")
    files = [c["log"] for c in stored if c["log"]]
    files += [f"{c['artifact']}/model" for c in stored if c["artifact"]]
    for name in files:
        (old / name).parent.mkdir(parents=True, exist_ok=True)
        (old / name).write_text(name)

    done = jaxcross("report", old, cwd=tmp_path)
    results = store.load(done.output_dir / "results.json")
    assert (names(results), results.complete) == (columns.split(), True)
    assert [(c.example, c.status, c.log, c.artifact) for c in results.cells] == [
        (c["example"], c["status"], c["log"], c["artifact"]) for c in stored
    ]
    assert len(files) > 5
    assert [(done.output_dir / name).read_text() for name in files] == files


def test_facts_that_were_stored_as_english_become_fields(tmp_path):
    cells = matrix.by_place(store.load(SECOND / "results.json"))
    assert cells["my/dense", "tfjs"].placement.backend == "cpu"
    save(run_of(cell(status="run_error", message="In trial 2 (b=1): Boom.")), tmp_path / "r.json")
    assert matrix.cause_of(store.load(tmp_path / "r.json").cells[0]) == "Boom."


@pytest.mark.parametrize(("release", "known"), [(FIRST, 2), (SECOND, 6)])
def test_a_stored_baseline_gates_its_own_results_as_it_did(release, known):
    results = store.load(release / "results.json")
    gate = judge(results, read_baseline(release / "baseline.toml"), fail_on_caveat=True)
    assert (gate.changes, gate.known_failures) == (
        results.gate.changes,
        results.gate.known_failures,
    )
    assert len(gate.known_failures) == known


def test_a_stored_check_runs_today_and_its_baseline_is_rewritten(tmp_path):
    folder = shutil.copytree(SECOND, tmp_path / "project")
    flags = ["--flagfile=jaxcross.flags", "--examples=my/eig", "--baseline=baseline.toml"]
    done = jaxcross(*flags, "--strict_baseline", "--jobs=1", cwd=folder)
    assert (done.returncode, done.statuses["my/eig", "onnx"]) == (0, "convert_error")
    (column,) = done.results["converters"]
    assert {option["name"]: option["value"] for option in column["options"]}["opset"] == "17"
    assert jaxcross("diff", ".", done.output_dir, "--fail_on_error", cwd=folder).returncode == 0

    done = jaxcross("report", done.output_dir, flags[-1], "--update_baseline", cwd=folder)
    assert "No longer expected" not in done.stdout
    baseline = read_baseline(folder / "baseline.toml")
    assert baseline.converters == ("onnx", "onnx@openvino", "litert", "litert+fp16", "tfjs")
    assert sorted(e.converters[0] for e in baseline.expectations) == sorted(
        [*baseline.converters, "litert+fp16"]
    )


def test_globs_in_a_flag_file_still_select_what_they_did(tmp_path):
    path = tmp_path / "flags"
    path.write_text("--converters=jax2tflite*,iree\n--converters\n*\n--examples=jax2*\n")
    assert flag_files.expand([f"--flagfile={path}", "--converters=jax2*"]) == [
        "--converters=jax2tflite*,iree,litert,litert+fp16,litert+int8",
        *("--converters", "*", "--examples=jax2*", "--converters=jax2*"),
    ]


@pytest.mark.parametrize(
    ("parts", "columns"),
    [
        ([["m jax2tfjs"], ["n tfjs"]], ["tfjs"]),
        ([["m jax2tfjs"], ["m tfjs"]], ["jax2tfjs", "tfjs"]),
        ([["m jax2tfjs", "m tfjs"], ["n jax2tfjs"], ["n tfjs"]], ["jax2tfjs", "tfjs"]),
    ],
)
def test_a_merge_joins_the_two_names_unless_that_would_lose_a_cell(parts, columns, tmp_path):
    for index, part in enumerate(parts):
        cells = [cell(*place.split(), log=f"logs/{place}.log") for place in part]
        save(run_of(*cells), tmp_path / f"{index}/results.json")
    done = jaxcross("report", *range(len(parts)), cwd=tmp_path)
    assert done.returncode == 0
    assert [column["name"] for column in done.results["converters"]] == columns
    logs = [done.output_dir / each["log"] for each in done.cells.values()]
    assert sorted(log.stem for log in logs if log.exists()) == sorted(
        place for part in parts for place in part
    )


def test_a_diff_compares_a_column_with_its_successor_or_with_itself(tmp_path):
    runs = {
        "old": [cell("m", "jax2tfjs")],
        "new": [cell("m", "tfjs", "crash")],
        "both": [cell("m", "jax2tfjs"), cell("m", "tfjs", "crash")],
    }
    for name, cells in runs.items():
        save(run_of(*cells), tmp_path / name / "results.json")
    assert "m with tfjs: pass -> crash" in jaxcross("diff", "old", "new", cwd=tmp_path).stdout
    assert jaxcross("diff", "old", "both", "--fail_on_error", cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("listed", ["", 'converters = ["jax2tflite_noxla"]\n'])
@pytest.mark.parametrize("pattern", ["jax2tflite_noxla", "jax2tflite*", "*_noxla"])
def test_an_entry_covers_the_successor_of_what_it_named(listed, pattern):
    text, failure = listed + expect(converter=pattern), cell("m", "litert", "crash")
    assert changes(text, failure) == []
    assert changes(text, cell("m", "litert")) == [("unexpected_pass", "litert")]
    after = updated(text, failure)
    assert not parse_baseline(after).has_former_names
    assert parse_baseline(after).converters == ("litert",)
    assert (changes(after, failure), updated(after, failure)) == ([], after)


def test_a_glob_in_a_baseline_of_today_has_nothing_to_do_with_former_names():
    text = 'converters = ["litert", "jax2tflite"]\n' + expect(converter="jax2tflite*")
    assert changes(text, cell("m", "litert", "crash")) == [("new_failure", "litert")]
    assert updated(text, cell("m", "litert")) == text


def test_budgets_and_the_list_of_columns_hold_for_the_successor():
    text = 'converters = ["openvino"]\n[[budget]]\nexample = "*"\nconverter = "jax2tflite_int8"\n'
    large = cell("m", "litert+int8", artifact_bytes=11)
    assert changes(f"{text}max_artifact_bytes = 10", large, left_out={"onnx@openvino": "No."}) == [
        ("dropped_converter", "onnx@openvino"),
        ("over_budget", "litert+int8"),
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_of_entries_for_both_names_the_one_for_todays_decides(order):
    entries = [expect(converter="jax2tfjs"), expect(converter="tfjs", status="mismatch")]
    text = 'converters = ["jax2tfjs"]\n' + "".join(entries[::order])
    for each in (text, updated(text, cell("n", "tfjs"))):
        assert changes(each, cell("m", "tfjs", "mismatch")) == []
        assert len(parse_baseline(each).converters) == 1


COMMENTED = """\
# Ours.
converters = [
    "jax2tfjs",  # For the site.
    "jax2onnx_noxla",  # For the server.
]

# About m.
[[expect]]
example   = "m"
converter = "jax2tfjs"  # Since March.
status    = "crash"
reason    = "jax2tfjs ran out of memory."

[[budget]]
example = "*"
converter = [
    "jax2tflite_int8",  # The phone.
    "jax2tflite",
]
max_artifact_bytes = "1 MB"
"""


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_an_update_changes_the_names_and_keeps_every_comment(line_end):
    wanted = COMMENTED
    for former, current in FORMER_NAMES.items():
        wanted = wanted.replace(f'"{former}"', f'"{current}"')
    found = updated(COMMENTED.replace("\n", line_end), cell("m", "tfjs", "crash"))
    assert found == wanted.replace("\n", line_end)


def test_a_column_that_is_dropped_from_a_list_leaves_its_comment():
    text = 'converters = [\n    "onnx",  # First.\n    "jax2onnx_noxla",  # Second.\n]\n'
    after = updated(text, cell("m", "onnx"))
    assert parse_baseline(after).converters == ("onnx",)
    assert after.count("#") == 2


def test_a_stored_gate_has_todays_names(tmp_path):
    results = run_of(cell("m", "jax2tfjs", "crash"), left_out={"openvino": "Not installed."})
    save(replace(results, gate=judge(results, parse_baseline(""))), tmp_path / "results.json")
    loaded = store.load(tmp_path / "results.json")
    assert [change.converter for change in loaded.gate.changes] == ["tfjs"]
    assert list(loaded.left_out) == ["onnx@openvino"]
    assert loaded.converters[0].former_name == "jax2tfjs"
