import json
import shlex

import numpy as np
import pytest

from jaxcross.harness import storage
from tests.harness.checkpoints.s3 import local_bucket
from tests.harness.matrix.direct import HEADER
from tests.support import jaxcross, write

COLUMNS = """
@jaxcross.converter("patcher")
class Patcher(Direct):
    def convert(self, program, artifact_dir):
        jnp.tanh = jnp.cos
        super().convert(program, artifact_dir)

@jaxcross.converter("unchecked")
class Unchecked(Direct):
    compare_numerics = False
    options = {"its": "own"}

    def __init__(self):
        self.start, self.notes = time.time(), None

@jaxcross.converter("absent")
class Absent(Direct):
    requires = [jaxcross.Backend("no_such_runtime", "no-such", "pip install no-such")]

@jaxcross.converter("broken")
class Broken(Direct):
    requires = [jaxcross.Backend("broken_runtime", "broken", "pip install broken")]

@jaxcross.converter("rough")
class Rough(Direct):
    min_snr_db = jaxcross.Option(20.0, "The floor.")

    def alter(self, outputs, inputs):
        return [y.astype(np.float16).astype(np.float32) for y in outputs]

@jaxcross.example("my/it's", polymorphic_shapes=[["(b, _)"]])
def build():
    with open("builds", "a") as builds:
        builds.write("x")
    return jaxcross.ModelHarness(layer, W, [X], rtol=1e-4)
"""
FLAGS = ["--harness_file=models.py", "--nocache"]


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "models.py", HEADER, COLUMNS)
    write(tmp_path / "broken_runtime.py", "raise OSError('libbroken.so is missing')")
    return tmp_path


def test_each_column_stands_alone_and_the_model_is_built_once(folder):
    columns = "--converters=patcher,stablehlo,unchecked,absent,broken,rough"
    done = jaxcross(*FLAGS, columns, "--keep_artifacts", "--seed=3", cwd=folder)
    cells = {column: cell for (row, column), cell in done.cells.items() if row == "my/it's"}
    assert {column: cell["status"] for column, cell in cells.items()} == {
        "patcher": "mismatch",
        "stablehlo": "pass",
        "unchecked": "converted",
        "absent": "unavailable",
        "broken": "unavailable",
        "rough": "pass",
    }
    assert (folder / "builds").read_text() == "x"
    assert "pip install no-such" in cells["absent"]["message"]
    assert "libbroken.so is missing" in cells["broken"]["message"]
    assert 60 < cells["rough"]["accuracy"]["snr_db"] < 90
    kept = done.output_dir / cells["rough"]["artifact"] / "model.bin"
    assert kept.stat().st_size == cells["rough"]["artifact_bytes"]

    report = (done.output_dir / "convert_models_results.md").read_text()
    commands = [shlex.split(line) for line in report.splitlines() if line.startswith("jaxcross -")]
    command = next(words for words in commands if "--converters=patcher" in words)
    again = jaxcross(*command[1:], "--nocache", "--fail_on_error", "--nowrite_markdown", cwd=folder)
    assert again.returncode == 1
    assert [cell["message"] for cell in again.cells.values()] == [cells["patcher"]["message"]]


def test_fail_fast_stops_at_the_first_failure(folder):
    flags = ["--converters=rough", "--converter_option=rough.min_snr_db=200", "--jobs=1"]
    done = jaxcross(*FLAGS, *flags, "--fail_fast", "--nowrite_markdown", cwd=folder)
    assert done.returncode == 1
    assert done.statuses == {("my/it's", "rough"): "mismatch"}
    assert not done.results["complete"]
    assert not list(done.output_dir.glob("*.md"))


def test_a_failures_line_has_its_cause_and_a_log_that_spares_the_earlier_report(tmp_path):
    source = """
    @jaxcross.converter("refuses")
    class Refuses(Direct):
        def convert(self, program, artifact_dir):
            if program.name == "second":  # Sees the folder as it is during the run.
                logs = pathlib.Path("jaxcross-report").glob("logs/first*/*")
                self.note(" ".join(sorted(log.read_text()[:3] for log in logs)))
                return super().convert(program, artifact_dir)
            print(os.environ["WORD"])
            raise ValueError("no such op")

    add("first")
    add("second")
    """
    write(tmp_path / "models.py", HEADER, source)
    flags = [*FLAGS, "--converters=refuses", "--jobs=1", "--nowrite_markdown"]
    for word, suffix, seen in (("one", ".log", "one"), ("two", ".new.log", "one two")):
        done = jaxcross(*flags, cwd=tmp_path, env={"WORD": word})
        line = done.stderr.splitlines()[0]
        assert "first with refuses: convert_error. ValueError: no such op" in line
        log = done.output_dir / done.cells["first", "refuses"]["log"]
        assert line.endswith(f"(log: {log.with_suffix(suffix).relative_to(tmp_path)})")
        assert done.cells["second", "refuses"]["notes"] == [seen]
        assert (list(log.parent.iterdir()), log.read_text()[:3]) == ([log], word)


def test_benchmark_times_what_passes_against_jax(folder):
    flags = ["--examples=my/it's", "--converters=stablehlo,unchecked", "--benchmark"]
    flags.append("--nowrite_markdown")
    done = jaxcross(*FLAGS, *flags, cwd=folder)
    timing = done.cells["my/it's", "stablehlo"]["timing"]
    jax = done.results["examples"][0]["jax_timing"]
    assert 0 < timing["p25_seconds"] <= timing["median_seconds"] <= timing["p95_seconds"]
    assert timing["jax_ratio"] == timing["median_seconds"] / jax["median_seconds"]
    assert not done.cells["my/it's", "unchecked"].get("timing")
    assert not (done.output_dir / "artifacts").exists()


def test_each_checkpoint_step_is_a_row_that_runs_on_the_users_inputs(tmp_path):
    source = """
    harness = jaxcross.ModelHarness(lambda v, x: x @ v["w"], {"w": W}, [X], rtol=1e-4)
    jaxcross.example("m")(lambda: harness)

    @jaxcross.converter("clips")
    class Clips(Direct):
        def alter(self, outputs, inputs):
            return [np.clip(y, -1000, 1000) for y in outputs]

    @jaxcross.converter("lossy")
    class Lossy(Clips):
        min_snr_db = 40

    @jaxcross.converter("calibrated")
    class Calibrated(Lossy):
        def convert(self, program, artifact_dir):
            self.note(str([x.max() for x, in program.calibration()]))
            super().convert(program, artifact_dir)
    """
    write(tmp_path / "models.py", HEADER, source)
    (tmp_path / "run").mkdir()
    for step, scale in ((9, 1), (10, 20)):
        np.savez(tmp_path / f"run/step_{step}.npz", w=np.eye(4, dtype=np.float32) * scale)
    np.save(tmp_path / "real.npy", np.arange(24).reshape(6, 4) * 2.45)
    flags = [*FLAGS, "--checkpoint=run", "--inputs=real.npy", "--jobs=1", "--nowrite_markdown"]
    done = jaxcross(*flags, "--converters=clips", "--checkpoint_step=all", cwd=tmp_path)
    assert done.statuses == {("m@9", "clips"): "pass", ("m@10", "clips"): "mismatch"}
    assert "batch 3 of --inputs" in done.cells["m@10", "clips"]["message"]
    assert len({row["checkpoint"]["digest"] for row in done.results["examples"]}) == 2
    lossy = jaxcross(*flags, "--converters=lossy,calibrated", cwd=tmp_path).cells
    assert lossy["m", "lossy"]["status"] == "mismatch"
    assert lossy["m", "calibrated"]["status"] == "pass"  # The batch that clips is its calibration.
    assert "56.35" in lossy["m", "calibrated"]["notes"][0]
    listed = jaxcross("list", "--checkpoint=run", cwd=tmp_path).stdout
    assert listed.rstrip().endswith("step_10.npz  (latest)")

    np.savez(tmp_path / "run/step_11.npz", w=np.eye(3))
    refused = jaxcross(*flags, "--converters=clips", cwd=tmp_path)
    assert refused.returncode == 2
    assert "Traceback" not in refused.stderr


def test_shards_merge_into_one_run_even_if_one_is_empty(folder):
    for index in (1, 2, 3):
        flags = ["--converters=stablehlo", f"--shard={index}/3", f"--output_dir=part{index}"]
        assert (
            jaxcross(*FLAGS, *flags, "--jobs=1", "--nowrite_markdown", cwd=folder).returncode == 0
        )
    parts = [f"part{index}/results.json" for index in (3, 1, 2)]
    merged = jaxcross("report", *parts, "--fail_on_error", cwd=folder)
    assert merged.returncode == 0
    assert list(merged.statuses) == [("my/it's", "stablehlo"), ("my/it's_[(b _)]", "stablehlo")]


@pytest.mark.slow
def test_checkpoint_inputs_and_report_may_all_be_in_a_bucket(tmp_path):
    model = "lambda: jaxcross.ModelHarness(lambda v, x: x @ v['w'], {'w': W}, [X])"
    write(tmp_path / "models.py", HEADER, f"jaxcross.example('m')({model})")
    (tmp_path / "data/run").mkdir(parents=True)
    np.savez(tmp_path / "data/run/step_4.npz", w=np.eye(4))
    np.save(tmp_path / "data/real.npy", np.ones((2, 4)))
    with local_bucket() as bucket:
        storage.upload(tmp_path / "data", bucket)
        remote = [f"--checkpoint={bucket}/run", f"--inputs={bucket}/real.npy"]
        remote.append(f"--output_dir={bucket}/out")
        done = jaxcross(*FLAGS, *remote, "--converters=stablehlo", "--fail_on_error", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        (row,) = json.loads(storage.read_bytes(f"{bucket}/out/results.json"))["examples"]
    assert row["checkpoint"]["step"] == 4
    assert row["trials"][1] == "trial 2 (batch 1 of --inputs)"


def test_built_in_columns_share_one_trace_and_a_plugin_makes_its_own(tmp_path):
    model = """
    import traceback

    jaxcross.converter("own")(Exported)

    def logged(w, x):
        callers = {frame.name for frame in traceback.extract_stack()}
        with open("calls", "a") as calls:
            calls.write("x" * ("check" in callers and "load_model" not in callers))
        return layer(w, x)

    add("my/layer", logged)
    """
    write(tmp_path / "models.py", HEADER, model)
    sizes = []
    for columns, calls in (("onnx,stablehlo,own", "xx"), ("stablehlo", "x")):
        done = jaxcross(
            *FLAGS, "--jobs=1", f"--converters={columns}", "--nowrite_markdown", cwd=tmp_path
        )
        assert set(done.statuses.values()) == {"pass"}
        assert (tmp_path / "calls").read_text() == calls
        (tmp_path / "calls").unlink()
        sizes.append(done.cells["my/layer", "stablehlo"]["artifact_bytes"])
    assert sizes[0] == sizes[1]
