import json
from dataclasses import replace
from pathlib import Path

import pytest

from jaxcross.harness import storage
from jaxcross.reports import store
from tests.harness.checkpoints.s3 import local_bucket
from tests.reports.samples import cell, expect, run_of, save, shards_of

WHOLE = run_of(cell("a"), cell("b", status="crash", message="Boom.", log="logs/b/c.log"), cell("m"))
REPORT = Path("jaxcross-report/convert_models_results.md")


@pytest.fixture
def parts(command):
    for index, shard in enumerate(shards_of(WHOLE, 2), 1):
        save(shard, f"part{index}/results.json")
    return "part1", "part2/results.json"


@pytest.mark.quick
def test_a_merge_is_the_report_of_one_run(command, parts):
    save(WHOLE, "whole/results.json")
    assert command("report", "whole", "--output_dir=whole").returncode == 0
    assert command("report", *parts).returncode == 0
    assert REPORT.read_text() == Path("whole", REPORT.name).read_text()
    assert Path("jaxcross-report/logs/b/c.log").exists()
    assert Path("part2/logs/b/c.log").exists()


def test_gates_apply_to_the_merge_and_the_update_outlives_the_parts(command, parts):
    Path("b.toml").touch()
    done = command("report", *parts, "--baseline=b.toml", "--remove_parts")
    assert done.returncode == 1
    assert sorted(path.name for path in Path().iterdir()) == ["b.toml", "jaxcross-report"]
    assert command(*done.stdout.splitlines()[-1].split()[1:]).returncode == 0
    assert command("report", "jaxcross-report", "--baseline=b.toml").returncode == 0


def test_a_missing_shard_is_never_green_and_costs_no_part(command, parts):
    Path("b.toml").write_text(expect("b"))
    done = command("report", "part1", "--remove_parts", "--baseline=b.toml", "--update_baseline")
    assert done.returncode == command("report", "part1").returncode == 1
    assert "Missing shard: 2/2" in done.stdout
    assert "incomplete" in REPORT.read_text()
    assert Path("part1/results.json").exists()
    assert Path("b.toml").read_text() == expect("b")


def test_an_incomplete_merge_does_not_replace_a_part(command, parts):
    done = command("report", "part1", "--output_dir=part1")
    assert (done.returncode, "Missing shard" in done.stderr) == (2, True)
    assert store.load("part1/results.json") == shards_of(WHOLE, 2)[0]


def test_parts_stay_if_the_merge_cannot_be_written(command, parts):
    Path("jaxcross-report/results.csv").mkdir(parents=True)
    assert command("report", *parts, "--remove_parts").returncode == 2
    assert Path("part2/logs/b/c.log").exists()


def test_a_single_run_is_no_part_to_remove(command):
    save(WHOLE, "whole/results.json")
    assert "Nothing is removed" in command("report", "whole", "--remove_parts").stdout
    assert Path("whole/results.json").exists()


def test_an_interrupted_run_renders_again_and_fails_only_a_gate(command):
    save(replace(run_of(cell()), complete=False), "r.json")
    assert command("report", "r.json").returncode == 0
    assert command("report", "r.json", "--fail_on_error").returncode == 1


def test_a_template_as_powershell_saves_it(command, parts):
    Path("t.md").write_text("é {{generation_date}}\n", "utf-16", newline="\r\n")
    assert command("report", *parts, "--template=t.md").returncode == 0
    assert REPORT.read_text("utf-8") == "é 2026-03-04 05:06 UTC\n"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "Name the results"),
        (["none.json"], "none.json: it does not exist"),
        (["part1", "part2/logs/b/c.log"], "c.log as a results file: it is not JSON"),
        (["part1", "--template=none.md"], "none.md: it does not exist"),
    ],
)
def test_wrong_use(command, parts, words, cause):
    done = command("report", *words)
    assert (done.returncode, done.output_dir.exists()) == (2, False)
    assert cause in done.stderr


def test_from_a_bucket_and_to_it(command, parts):
    with local_bucket() as bucket:
        storage.upload(Path("part2"), f"{bucket}/2")
        flags = f"--output_dir={bucket}/out", "--step_output=step.json"
        assert command("report", "part1", f"{bucket}/2/results.json", *flags).returncode == 0
        assert storage.read_bytes(f"{bucket}/out/logs/b/c.log") == b"The log of b."
        (report,) = json.loads(Path("step.json").read_text())["artifacts"]["report"]["artifacts"]
        assert b"2 of 3 cells pass" in storage.read_bytes(report["uri"])
