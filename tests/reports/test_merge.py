from dataclasses import replace

import pytest

from jaxcross.reports.merge.folders import Part, gather, remove_part
from jaxcross.reports.merge.records import merge
from jaxcross.reports.results import ConverterInfo, Finding, OptionInfo, Shard
from jaxcross.reports.write import write_report
from tests.reports.samples import cell, run_of, shards_of, varied


def merged(*runs):
    return merge([(f"part{index}", results) for index, results in enumerate(runs, 1)])


@pytest.mark.parametrize("count", [1, 3, 11])
def test_shards_in_any_order_make_the_run_that_they_were_cut_from(count):
    assert merged(*reversed(shards_of(varied(), count))) == varied()


def test_runs_of_different_converters_join():
    result = merged(run_of(cell()), run_of(cell(), cell(converter="d"), libraries={"onnx": "1"}))
    assert (result.complete, len(result.cells)) == (True, 2)
    assert result.environment.libraries == {"jax": "0.10.2", "onnx": "1"}


ONE, TWO = shards_of(run_of(cell("a"), cell("b")), 2)


def with_opset(results, opset):
    return replace(results, converters=(ConverterInfo("c", "", (OptionInfo("opset", opset),)),))


NOT_WHOLE = {
    "Missing shard: 2/2. No part has a result for b with c.": [ONE],
    "Missing shard: 3/3.": shards_of(run_of(cell("a"), cell("b")), 3)[:2],
    "Shard 1/2 is given more than once: part1, part3.": [ONE, TWO, ONE],
    "part2 is incomplete: Stopped.": [
        ONE,
        replace(TWO, complete=False, incomplete_reason="Stopped."),
    ],
    "the version of jax: 0.10.2 in part1, 0.12.1 in part2.": [
        ONE,
        replace(TWO, environment=replace(TWO.environment, libraries={"jax": "0.12.1"})),
    ],
    "the seed: 0 in part1, 1 in part2.": [ONE, replace(TWO, run=replace(TWO.run, seed=1))],
    "the option c.opset": [with_opset(ONE, "17"), with_opset(TWO, "18")],
    "the number of shards": [
        ONE,
        replace(TWO, run=replace(TWO.run, shard=Shard(2, 3, ("a", "b")))),
    ],
    "different selections": [ONE, replace(TWO, run=replace(TWO.run, shard=Shard(2, 2, ("b",))))],
    "No part has a result for a with d": [run_of(cell("a")), run_of(cell("b", "d"))],
}


@pytest.mark.parametrize("cause", NOT_WHOLE)
def test_parts_that_make_no_whole_are_named(cause):
    result = merged(*NOT_WHOLE[cause])
    assert not result.complete
    assert cause in result.incomplete_reason


@pytest.mark.parametrize("statuses", [("pass", "mismatch"), ("mismatch", "pass")])
def test_a_conflict_shows_the_worse_status(statuses):
    result = merged(*(run_of(cell(status=status)) for status in statuses))
    assert (result.complete, [c.status for c in result.cells]) == (False, ["mismatch"])
    assert "m with c" in result.incomplete_reason


def part_in(folder, name, **paths):
    findings = (Finding("", repro=f"repro/{name}/repro.py"),)
    paths = {"log": "logs/same.log", "artifact": f"artifacts/{name}"} | paths
    results = run_of(cell(name, findings=findings, **paths))
    write_report(results, folder)
    for path in (
        "logs/same.log",
        f"artifacts/{name}/model",
        *(f"repro/{name}/{f}" for f in ("repro.py", "data")),
    ):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(name)
    return Part(folder / "results.json", results)


@pytest.mark.parametrize("output", ["merged", "a", "b"])
def test_files_come_along_and_outlast_their_parts(tmp_path, output):
    parts = [part_in(tmp_path / name, name) for name in "ab"]
    folder = tmp_path / output
    result = gather(merged(*(part.results for part in parts)), parts, folder)
    write_report(result, folder)
    for part in parts:
        remove_part(part, folder)
    assert [path.name for path in tmp_path.iterdir()] == [output]
    assert (folder / "results.json").exists()
    for one in result.cells:
        data = one.findings[0].repro.replace("repro.py", "data")
        for path in (one.log, f"{one.artifact}/model", one.findings[0].repro, data):
            assert (folder / path).read_text() == one.example


def test_the_users_own_files_stay(tmp_path):
    part = part_in(tmp_path / "a", "a")
    for path in ("notes.txt", "logs/mine.log", "results.csv"):
        (tmp_path / "a" / path).write_text("mine")
    remove_part(part, tmp_path / "merged")
    left = sorted(path.name for path in (tmp_path / "a").rglob("*"))
    assert left == ["logs", "mine.log", "notes.txt", "results.csv"]


@pytest.mark.parametrize(
    "path", ["../mine", "logs/../../mine", "logs/link", "src", "ABSOLUTE", "logs"]
)
def test_a_results_file_reaches_nothing_outside_our_folders(tmp_path, path):
    path = path.replace("ABSOLUTE", str(tmp_path / "mine"))
    part = part_in(tmp_path / "a", "a", log=path, artifact=path)
    for folder in (tmp_path / "mine", tmp_path / "a/src"):
        folder.mkdir()
    (tmp_path / "a/logs/link").symlink_to(tmp_path / "mine")
    (result,) = gather(part.results, [part], tmp_path / "merged").cells
    remove_part(part, tmp_path / "merged")
    assert (result.log, result.artifact) == (None, None)
    assert all((tmp_path / kept).exists() for kept in ("mine", "a/src", "a/logs/same.log"))
