import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from tests.reports.samples import cell, doubted, expect, run_of, save
from tests.support import ROOT

TRACEBACK = "Traceback (most recent call last):\n  File deep.py\nValueError: Refused."


@pytest.fixture
def gate(command):
    """`report` on a run in which one cell fails."""
    failing = cell(status="convert_error", message="ValueError: Refused.", traceback=TRACEBACK)
    save(run_of(failing, cell("fine")), "r.json")
    return lambda *flags: command("report", "r.json", "--nowrite_markdown", *flags)


def test_a_failing_gate_prints_the_command_that_accepts_the_run(command, gate):
    Path("our baseline.toml").write_text("# Ours.\n")
    done = gate("--baseline", "our baseline.toml", "--fail_on_error")
    assert (done.returncode, done.results["gate"]["passed"]) == (1, False)
    assert "new failure: m with c" in done.stdout
    assert command(*shlex.split(done.stdout.splitlines()[-1])[1:]).returncode == 0
    assert gate("--baseline=our baseline.toml", "--strict_baseline").returncode == 0
    assert "# Ours.\n" in Path("our baseline.toml").read_text()


def test_strict_and_fail_on_error_each_add_to_the_gate(gate):
    Path("b.toml").write_text(expect("*", status="convert_error"))
    assert gate("--baseline=b.toml").returncode == 0
    assert gate("--baseline=b.toml", "--strict_baseline").returncode == 1
    assert gate("--baseline=b.toml", "--fail_on_error").returncode == 1


def test_an_update_exits_0_and_says_what_it_cannot_record(command):
    save(run_of(cell(status="unavailable")), "r.json")
    done = command("report", "r.json", "--baseline=new/b.toml", "--update_baseline")
    assert (done.returncode, "unavailable: m with c" in done.stdout) == (0, True)
    assert command("report", "r.json", "--baseline=new/b.toml").returncode == 1


def test_fail_on_error_prints_each_failure_in_full_and_once(command, gate):
    assert TRACEBACK in gate("--fail_on_error").stdout
    assert TRACEBACK not in gate().stdout
    broken = [cell("n", column, "model_error", traceback=TRACEBACK) for column in "cd"]
    save(run_of(cell(status="crash", log="logs/m.log"), cell(converter="d"), *broken), "r.json")
    printed = gate("--fail_on_error").stdout
    assert (printed.count(TRACEBACK), printed.count("The log of m.")) == (1, 1)


@pytest.mark.parametrize("flag", ["--fail_on_error", "--fail_on_caveat", "--baseline=b.toml"])
def test_results_without_cells_meet_no_gate(command, flag):
    Path("b.toml").write_text("")
    Path("r.json").write_text('{"format_version": 1, "cells": []}')
    done = command("report", "r.json", flag, "--junit_xml=j.xml", "--step_output=step.json")
    assert (done.returncode, "hold no cells" in done.stdout) == (1, True)
    for path in (Path("j.xml"), done.output_dir / "convert_models_results.md"):
        assert "hold no cells" in path.read_text()
    assert json.loads(Path("step.json").read_text())["parameterValues"]["gate_passed"] is False
    assert command("report", "r.json").returncode == 0
    assert command("report", "r.json", "--baseline=b.toml", "--update_baseline").returncode == 1
    assert Path("b.toml").read_text() == ""


def test_a_caveat_fails_only_on_request_and_until_a_baseline_expects_it(command):
    def code(*flags):
        return command("report", "r.json", "--nowrite_markdown", *flags).returncode

    save(run_of(cell()), "clean.json")
    save(run_of(doubted()), "r.json")
    Path("b.toml").write_text("")
    assert code("--fail_on_error") == code("--baseline=b.toml", "--strict_baseline") == 0
    assert code("--fail_on_caveat") == code("--fail_on_caveat", "--baseline=b.toml") == 1
    assert command("diff", "clean.json", "r.json", "--fail_on_error").returncode == 0
    assert command("diff", "clean.json", "r.json", "--fail_on_caveat").returncode == 1
    assert command("diff", "r.json", "r.json", "--fail_on_caveat").returncode == 0
    assert code("--baseline=b.toml", "--update_baseline") == 0
    assert code("--fail_on_caveat", "--baseline=b.toml", "--strict_baseline") == 0
    save(run_of(doubted(kind="weights")), "r.json")
    assert code("--fail_on_caveat", "--baseline=b.toml") == 1


def test_where_ci_looks(command, gate, monkeypatch, tmp_path):
    monkeypatch.setenv("XML_OUTPUT_FILE", "bazel.xml")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    monkeypatch.setenv("TEST_UNDECLARED_OUTPUTS_DIR", "kept")
    gate("--fail_on_error", "--step_output=step.json")
    step = json.loads(Path("step.json").read_text())
    assert step["parameterValues"]["gate_passed"] is False
    assert Path(step["artifacts"]["results"]["artifacts"][0]["uri"]).parent == tmp_path / "kept"
    gate("--junit_xml=own.xml")
    for name in ("bazel.xml", "own.xml"):
        assert ElementTree.parse(name).getroot().get("failures") == "1"
    assert Path("summary.md").read_text().count("1 of 2 cells") == 2


def test_a_job_summary_that_cannot_be_written_is_only_mentioned(gate, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "outside/the/container")
    done = gate()
    assert (done.returncode, "No job summary" in done.stderr) == (0, True)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--baseline=bad"], "bad:2: not valid TOML"),
        (["--baseline=bad", "--update_baseline"], "bad:2: not valid TOML"),
        (["--baseline=none.toml"], "add --update_baseline"),
        (["--baseline=bad/b.toml", "--update_baseline"], "Cannot write bad/b.toml"),
        (["--baseline="], "--baseline is empty"),
        (["--update_baseline"], "needs --baseline"),
        (["--template=bad"], "bad:2: there is no variable"),
        (["--output_dir=bad"], "Not a directory"),
        (["--junit_xml=."], "Is a directory"),
        (["--step_output=bad/step.json"], "Not a directory"),
    ],
)
def test_what_is_bad_is_refused_before_the_run(command, flags, cause):
    Path("bad").write_text("\n{{ nothing }}\n")
    Path("models.py").write_text("open('started', 'w')")
    done = command("--harness_file=models.py", *flags)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert sorted(path.name for path in Path().iterdir()) == ["bad", "models.py"]


@pytest.mark.slow
def test_the_example_workflow(tmp_path):
    shutil.copytree(ROOT / "examples/ci", tmp_path, dirs_exist_ok=True)
    jobs = yaml.safe_load((tmp_path / "jaxcross.yml").read_text())["jobs"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md")}

    def run(job, shard=""):
        (line,) = [s["run"] for s in jobs[job]["steps"] if s.get("run", "").startswith("jaxcross")]
        line = line.replace("${{ matrix.shard }}", str(shard))
        return subprocess.run(["bash", "-ec", line], cwd=tmp_path, env=env).returncode

    first, *others = jobs["check"]["strategy"]["matrix"]["shard"]
    assert (run("check", first), run("gate")) == (0, 1)
    assert [*(run("check", shard) for shard in others), run("gate")] == [0] * (len(others) + 1)
    assert "The gate passes:** 0 changes" in (tmp_path / "summary.md").read_text()
    junit = ElementTree.parse(tmp_path / "jaxcross-report/junit.xml")
    assert len(junit.findall("testsuite/testcase/skipped")) == 2
