"""The gates on real runs, between which the user's files change."""

import pytest

from tests.support import jaxcross, write

MODELS = """
import os
import jaxcross, numpy as np
from layers import net

def build():
    weight = np.float32(os.environ.get("WEIGHT", 2))
    return jaxcross.ModelHarness(net, weight, [np.arange(6, dtype=np.float32).reshape(2, 3)])

jaxcross.example("kept", polymorphic_shapes=[["(b, _)"]])(build)
"""
SECOND = 'jaxcross.example("second")(lambda: build())'
LAYERS = "def net(w, x): return {'score': w * x}"


def run(folder, name, *flags, models=(MODELS, SECOND), layers=LAYERS, env=None):
    """Checks a new checkout of these files, and returns its results' folder."""
    write(folder / name / "models.py", *models)
    write(folder / name / "layers.py", layers)
    common = (
        "--harness_file=models.py",
        "--converters=stablehlo",
        "--jobs=1",
        "--nowrite_markdown",
    )
    done = jaxcross(*common, *flags, "--fail_on_error", cwd=folder / name, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return str(done.output_dir)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkouts")
    return [run(folder, f"part{index}", f"--shard={index}/2") for index in (1, 2)]


def test_a_vanished_row_and_a_changed_output_fail_the_gate_and_the_diff(command, shards, tmp_path):
    recorded = command(
        "report", *shards, "--output_dir=old", "--baseline=b.toml", "--update_baseline"
    )
    assert recorded.returncode == 0, recorded.stdout
    new = run(tmp_path, "new", models=[MODELS], layers=LAYERS.replace("w * x", "w * x[:, 0]"))
    for done in (
        command("report", new, "--baseline=b.toml", "--nowrite_markdown"),
        command("diff", "old", new, "--fail_on_error"),
    ):
        assert done.returncode == 1
        assert "models.py no longer gives this row." in done.stdout
        assert "output['score'] was float32[b, 3], and is float32[b]." in done.stdout


def test_shards_of_other_code_and_weights_are_no_whole(command, shards, tmp_path):
    layers = LAYERS.replace("*", "+")
    other = run(tmp_path, "other", "--shard=2/2", layers=layers, env={"WEIGHT": "3"})
    done = command("report", shards[0], other, "--nowrite_markdown")
    assert done.returncode == 1
    for subject in ("the code of layers.py", "the program of kept", "the weights of kept"):
        assert subject in done.results["incomplete_reason"]
