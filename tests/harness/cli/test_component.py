import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from jaxcross.harness.cli import arguments, publish, run, run_flags
from jaxcross.reports import store
from jaxcross.reports.ci import executor, step
from jaxcross.reports.errors import ReportError
from tests.reports.samples import cell, run_of
from tests.support import ROOT, write

BUCKET = "minio://mlpipeline/v2/artifacts/run/check"


def listed(uri, **more):
    return {"artifacts": [{"name": "7", "uri": uri, **more}]}


def executor_input(parameters=(), artifacts=(), **inputs):
    outputs = {
        "parameters": {name: {"outputFile": f"kfp/{name}"} for name in parameters},
        "artifacts": {name: listed(f"{BUCKET}/{name}") for name in artifacts},
        "outputFile": "kfp/output_metadata.json",
    }
    return "--executor_input=" + json.dumps({"inputs": {"artifacts": inputs}, "outputs": outputs})


@pytest.fixture(autouse=True)
def _mounts(tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "MOUNT_ROOT", tmp_path)


@pytest.fixture
def report(command):
    cells = [
        cell(name, status=status, artifact=f"artifacts/{name}")
        for name, status in (("good", "pass"), ("bad", "mismatch"))
    ]
    for each in cells:
        write(Path("run", each.artifact, "model.onnx"), each.example)
    cells.append(cell("foreign", status="converted", artifact="artifacts/../.."))
    write(Path("run/results.json"), store.dumps(run_of(*cells)))
    return lambda *flags: command("report", "run", *flags)


def test_outputs_go_where_the_launcher_uploads_them_from(report):
    names = ("report", "results", "report_folder", "models")
    declared = executor_input(step.PARAMETERS, (*names, "executor-logs"))
    done = report(declared, "--fail_on_error", "--exit_zero")
    assert (done.returncode, done.stderr) == (0, "")
    output = json.loads(Path("kfp/output_metadata.json").read_text())
    assert output["artifacts"] == {name: listed(f"{BUCKET}/{name}") for name in names}
    values = {name: json.loads(Path("kfp", name).read_text()) for name in step.PARAMETERS}
    assert output["parameterValues"] == values
    assert (values["gate_passed"], values["passed"], values["failed"]) == (False, 1, 1)

    mount = Path(BUCKET.replace("://", "/"))
    for name, file in (("report", store.REPORT_FILE), ("results", store.RESULTS_FILE)):
        assert (mount / name).read_bytes() == (mount / "report_folder" / file).read_bytes()
    (entry,) = json.loads((mount / "models/models.json").read_text())
    assert list(mount.glob("models/*/*")) == [mount / "models" / entry["folder"] / "model.onnx"]
    assert (mount / "models" / entry["folder"] / "model.onnx").read_text() == entry["example"]


def test_only_what_is_declared_is_written_and_a_failed_gate_still_exits_1(report):
    done = report(executor_input(["gate_passed", "pased"]), "--fail_on_error")
    assert (done.returncode, "Not filling the outputs pased." in done.stderr) == (1, True)
    output = json.loads(Path("kfp/output_metadata.json").read_text())
    assert output == {"parameterValues": {"gate_passed": False}, "artifacts": {}}


def test_exit_zero_covers_a_search_that_finds_no_recipe(command):
    Path("m.py").write_text("def build(): raise ValueError('no weights')")
    flags = ["--harness_file=m.py:build", "--converters=onnx+int8", "--nowrite_markdown"]
    done = command("search", "recipe.toml", *flags, "--jobs=1", "--exit_zero")
    assert (done.returncode, list(done.statuses.values())) == (0, ["model_error"])


def test_fail_fast_is_a_gate_even_if_the_last_cell_fails(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = arguments.parse(
        "run", run.define_flags, ["--fail_fast", executor_input(["gate_passed"])]
    )
    publish.publish(run_of(cell(status="crash")), tmp_path, publish.prepare(given))
    assert Path("kfp/gate_passed").read_text() == "false"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--executor_input="], "is empty"),
        (["--executor_input={{$}}"], "not JSON"),
        (["--executor_input=none.json"], "No such file"),
        (['--executor_input={"outputs": {}}'], "at outputs.outputFile"),
        ([executor_input(checkpoint=listed("hdfs://a"))], "no local path"),
        ([executor_input(checkpoint={"artifacts": [{"uri": "a"}] * 2})], "holds 2 artifacts"),
        ([executor_input(), "--step_output=s.json"], "Leave --step_output out"),
        ([executor_input((), ["report"]), "--nowrite_markdown"], "declares `report`"),
        ([executor_input((), ["report_folder"]), "--output_dir=o"], "Leave --output_dir out"),
    ],
)
def test_wrong_use_exits_2_even_with_exit_zero(report, flags, cause):
    done = report(*flags, "--exit_zero")
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("artifact", "path"),
    [
        (listed("minio://b/run"), "minio/b/run"),
        (listed("gs://b/run"), "gcs/b/run"),
        (listed("oci://r/m:1"), "oci/r_m:1/models"),
        (listed("s3://b/x", metadata={"_kfp_workspace": True}), "kfp-workspace/.artifacts/s3/b/x"),
        (listed("s3://b/run", custom_path="/data/run"), "/data/run"),
    ],
)
def test_the_input_artifact_is_the_checkpoint(artifact, path, tmp_path):
    words = [executor_input((), ["models"], checkpoint=artifact)]
    config = run_flags.run_config(arguments.parse("run", run.define_flags, words))
    assert (config.checkpoint, config.keep_artifacts) == (str(tmp_path / path), True)
    assert config.command[-1] == f"--checkpoint={tmp_path / path}"


def test_an_earlier_steps_artifact_is_read_where_the_launcher_put_it(tmp_path):
    outputs = {"artifacts": {"a": listed("minio://b/run"), "b": listed("s3://b/run")}}
    file = write(tmp_path / "step.json", json.dumps(outputs))
    with pytest.raises(ReportError, match="only if it is an input artifact"):
        step.read_checkpoint_location(f"{file}:a")
    assert step.read_checkpoint_location(f"{file}:b") == "s3://b/run"
    for name, mount in (("a", "minio"), ("b", "s3")):
        copy = write(tmp_path / mount / "b/run", "")
        assert step.read_checkpoint_location(f"{file}:{name}") == str(copy)


@pytest.mark.slow
def test_the_example_pipeline_compiles_and_branches_in_kfps_own_runner(tmp_path):
    # kfp needs an older protobuf than the lock has, so it gets an environment of its own.
    uv, python = [sys.executable, "-m", "uv"], tmp_path / "env/bin/python"
    subprocess.run(
        [*uv, "venv", "-q", "--seed", "-p", sys.executable, tmp_path / "env"], check=True
    )
    install = ["pip", "install", "-q", "--no-config", "-p", python, "kfp>=2.18,<3"]
    subprocess.run([*uv, *install], check=True)
    folder = shutil.copytree(ROOT / "examples/kubeflow", tmp_path / "example")
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def pipeline(*words):
        shutil.rmtree(folder / "local_outputs", ignore_errors=True)
        command = [python, "pipeline.py", *words]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def outputs(pattern):
        return list(folder.glob(f"local_outputs/**/{pattern}"))

    pipeline("compile", "pipeline.yaml")
    spec = yaml.safe_load((folder / "pipeline.yaml").read_text())
    assert "models" in spec["components"]["comp-check"]["outputDefinitions"]["artifacts"]

    weights = tmp_path / "step_3.npz"
    np.savez(weights, kernel=np.arange(8, dtype=np.float32)[:, None])
    assert "gate_passed=True" in pipeline("local", weights, "--jobs=1")
    assert len(outputs("release/released/model.onnx")) == 1
    assert store.load(*outputs("check/results")).examples[0].checkpoint.step == 3

    write(folder / "b.toml", '[[budget]]\nexample = "*"\nconverter = "*"\nmax_artifact_bytes = 1')
    assert "gate_passed=False" in pipeline("local", weights, "--jobs=1", "--baseline=b.toml")
    assert (len(outputs("check/report")), outputs("release")) == (1, [])
