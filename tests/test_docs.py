"""The manual's examples run, and its links lead somewhere."""

import json
import os
import re
import shlex
import subprocess
import sys

import flax.serialization
import numpy as np
import pytest

from jaxcross.converters.quantising.recipe import Recipes, Rounding
from jaxcross.reports import store
from tests.support import ROOT, jaxcross, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)$", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readmes_model_passes(tmp_path):
    write(tmp_path / "models.py", blocks("README.md", "python")[-1])
    done = jaxcross("--harness_file=models.py", "--converters=stablehlo", "--jobs=1", cwd=tmp_path)
    assert list(done.statuses.values()) == ["pass", "pass"]


@pytest.mark.slow
def test_the_export_page_works_as_written(tmp_path):
    write(tmp_path / "models.py", blocks("docs/your-model.md", "python")[0])
    script = write(tmp_path / "ship.py", *blocks("docs/export.md", "python"))
    assert subprocess.check_output([sys.executable, script], cwd=tmp_path).startswith(b"pass")
    (command,) = blocks("docs/export.md", "sh")
    assert "It agrees with JAX" in jaxcross(*shlex.split(command)[1:], cwd=tmp_path).stdout


@pytest.mark.slow
def test_the_quantisation_page_works_as_written(tmp_path):
    script = write(tmp_path / "ship.py", *blocks("docs/quantisation.md", "python"))
    assert b"'int" in subprocess.check_output([sys.executable, script], cwd=tmp_path)
    (recipe,) = blocks("docs/quantisation.md", "toml")
    assert Recipes.read(str(write(tmp_path / "r.toml", recipe))).found[0].rounding == Rounding()


@pytest.mark.slow
def test_the_page_on_state_works_as_written(tmp_path):
    script = write(tmp_path / "ship.py", *blocks("docs/stateful.md", "python"))
    subprocess.run([sys.executable, script], cwd=tmp_path, check=True)
    assert b"new_state.hidden" in (tmp_path / "stream.tflite").read_bytes()


@pytest.mark.slow
def test_the_guide_works_as_written(tmp_path):
    models, script, test = blocks("docs/your-model.md", "python")
    write(tmp_path / "models.py", models)
    rng = np.random.default_rng(0)
    layers = {
        name: {"kernel": rng.normal(size=shape), "bias": rng.normal(size=shape[1])}
        for name, shape in (("Dense_0", (32, 64)), ("Dense_1", (64, 10)))
    }
    checkpoint = write(tmp_path / "runs/classifier/checkpoint_7", "")
    checkpoint.write_bytes(flax.serialization.to_bytes({"params": layers}))
    np.savez(tmp_path / "batches.npz", rng.normal(size=(12, 32)))
    for command in blocks("docs/your-model.md", "sh"):
        assert set(jaxcross(*shlex.split(command)[1:], cwd=tmp_path).statuses.values()) == {"pass"}
    write(tmp_path / "script.py", script, test, "test_classifier_ships()")
    environment = {**os.environ, "PYTHONPATH": f"{tmp_path}:{ROOT}"}
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("pass") == 2


def test_the_published_schema_is_current():
    remedy = "Write store.json_schema() to docs/results.schema.json, as docs/report.md shows."
    published = json.loads((ROOT / "docs/results.schema.json").read_text())
    assert published == store.json_schema(), remedy
