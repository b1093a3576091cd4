"""Models from other projects convert, and so do the manual's recipes."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.support import ROOT, jaxcross, write

MODELS = ROOT / "benchmarks/libraries/models"
KERAS_HUB, ENCODER_DECODER, POLICY = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL
)


def test_the_recipes_that_need_other_libraries_are_files_of_the_suite():
    for recipe, name in ((KERAS_HUB, "keras_hub_llama.py"), (POLICY, "brax_policy.py")):
        assert (MODELS / name).read_text().partition('"""\n\n')[2] == recipe


@pytest.mark.slow
def test_the_encoder_decoder_recipe_passes(tmp_path):
    write(tmp_path / "models.py", ENCODER_DECODER)
    done = jaxcross("--harness_file=models.py", "--converters=onnx,litert", cwd=tmp_path)
    assert [(cell["status"], cell["caveats"]) for cell in done.cells.values()] == [("pass", [])] * 2


@pytest.mark.slow
def test_every_model_passes_in_onnx_and_litert(tmp_path):
    flags = f"--environment={tmp_path / 'env'}", f"--output_dir={tmp_path / 'report'}"
    command = [sys.executable, "-m", "benchmarks.libraries", *flags, "--nocache", "--jobs=1"]
    # Most of the time goes to compiling the references, which then run only a few times.
    quickly = "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"
    env = {**os.environ, "XLA_FLAGS": quickly}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    cells = json.loads((tmp_path / "report/results.json").read_text())["cells"]
    assert len({cell["example"].partition("_[")[0] for cell in cells}) == len(
        [*MODELS.glob("*.py")]
    )
    assert {cell["converter"] for cell in cells} == {"onnx", "litert"}
    assert [cell for cell in cells if cell["status"] != "pass" or cell["caveats"]] == []
    # Qwix's weights take 12 KiB as they are, and would take 64 KiB as floats.
    assert all(c["artifact_bytes"] < 24_000 for c in cells if c["example"] == "libraries/qwix")
