"""Stateful rows in real runs."""

import json
import subprocess
import sys

import pytest

from tests.support import jaxcross, write

MODELS = """
    import jax
    import jax.numpy as jnp
    import numpy as np

    import jaxcross

    W = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32) / 8
    X = np.ones(64, np.float32)

    def step(w, state, x):
        total = state["total"] + jnp.sin(x @ w) ** 2
        return {"total": total, "count": state["count"] + 1}, {"y": total @ w}

    def scenario(model, rng):
        for _ in range(30):
            model.step(rng.normal(size=64))

    def harness(fn=step, **more):
        entries = {"step": jaxcross.EntryPoint(fn, [X]), **more.pop("entries", {})}
        return jaxcross.StatefulHarness(W, {"total": X, "count": 0}, entries, scenario, **more)

    jaxcross.example("sum")(lambda: harness(metric=jaxcross.metrics.cosine(0.01, samples=30)))
    peek = jaxcross.EntryPoint(lambda w, state: (state, state["count"]))
    jaxcross.example("uncalled")(lambda: harness(entries={"peek": peek}))

    @jaxcross.example("cancels")
    def cancels():
        def step(w, state, x):
            total = state["total"] + ((x @ w + 1000) * 1.1 - 1100)
            return {**state, "total": total}, total

        return harness(step)

    class Plain(jaxcross.Converter):
        def convert(self, program, artifact_dir):
            self.run, self.calls = jax.jit(program.fn), 0

        def load(self, artifact_dir):
            return lambda inputs: self.alter([np.array(y) for y in self.run(*inputs)], inputs)

        def alter(self, outputs, inputs):
            return outputs

    jaxcross.converter("plain")(Plain)

    @jaxcross.converter("biased")
    class Biased(Plain):
        def alter(self, outputs, inputs):
            return [*outputs[:-1], outputs[-1] * np.float32(1 + 2e-5)]

    @jaxcross.converter("slips")
    class Slips(Plain):
        def alter(self, outputs, inputs):
            return [*outputs[:-1], outputs[-1] + np.float32(inputs[1] == 6)]

    @jaxcross.converter("no_sine")
    class NoSine(Plain):
        def convert(self, program, artifact_dir):
            if " sin " in str(jax.make_jaxpr(program.fn)(*program.input_specs)):
                raise NotImplementedError("No sine here.")
            super().convert(program, artifact_dir)
"""
FLAGS = ["--harness_file=models.py", "--trials=1", "--jobs=1"]


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "models.py", MODELS)
    return tmp_path


def test_a_wrong_step_and_a_growing_error_are_told_apart_and_explained(folder):
    done = jaxcross(
        *FLAGS, "--examples=sum", "--converters=biased,slips,no_sine", "--explain", cwd=folder
    )
    biased, slips, refused = done.cells.values()
    assert biased["status"] == slips["status"] == "mismatch"
    assert "An error grew from call to call" in biased["message"]
    assert slips["message"].startswith("In trial 1, step 7 (step), state['total'] differs")
    assert "This one step is wrong" in slips["message"]
    assert refused["message"].startswith("In the entry point step: ")
    assert refused["findings"][0]["culprits"][0]["primitive"] == "sin"


def test_rounding_that_builds_up_is_no_fault_and_the_cache_and_the_gate_know_the_row(folder):
    flags = [
        *FLAGS,
        "--examples=cancels,uncalled",
        "--converters=litert,plain",
        "--cache_dir=cache",
        "--nowrite_markdown",
    ]
    done = jaxcross(*flags, "--baseline=b.toml", "--update_baseline", cwd=folder)
    assert set(done.statuses.values()) == {"pass"}
    assert done.cells["cancels", "litert"]["notes"][-1].startswith("Rounding: ")
    assert "never calls peek" in done.cells["uncalled", "plain"]["caveats"][0]["message"]
    assert "state['total']: float32[64]" in (folder / "b.toml").read_text()
    assert all(cell["cached"] for cell in jaxcross(*flags, cwd=folder).cells.values())
    write(folder / "models.py", MODELS.replace("range(30)", "range(9)"))
    assert not any(cell["cached"] for cell in jaxcross(*flags, cwd=folder).cells.values())


def test_the_search_export_and_benchmark_know_it(folder):
    flags = [*FLAGS, "--examples=sum"]
    found = jaxcross("search", "r.toml", *flags, "--converters=onnx+int4", cwd=folder)
    assert found.cells["sum", "onnx+int4"]["metric"]["samples"] >= 30
    option = "--converter_option=onnx+int4.recipe=r.toml"
    assert (
        jaxcross("export", "m.onnx", "--precision=int4", option, *flags, cwd=folder).returncode == 0
    )
    assert list(json.loads((folder / "m.onnx/state.json").read_text())["entries"]) == ["step"]
    timed = jaxcross(*flags, "--converters=onnx", "--benchmark", cwd=folder)
    (entry,) = timed.cells["sum", "onnx"]["timing"]["entries"]
    assert (entry["name"], entry["calls"]) == ("step", 30)
    assert {line["entry"] for line in timed.cells["sum", "onnx"]["profile"]} == {"step"}
    assert "To the first output" in (timed.output_dir / "convert_models_results.md").read_text()


@pytest.mark.parametrize(
    "columns",
    ["onnx,litert+int8", pytest.param("tensorflow,onnx@openvino,tfjs", marks=pytest.mark.slow)],
)
def test_packages_give_a_session_that_passes_its_replay(columns, tmp_path):
    flags = ["--examples=stateful/*", f"--converters={columns}", "--trials=1", "--jobs=1"]
    done = jaxcross("package", *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    packages = sorted((tmp_path / "jaxcross-packages").iterdir())
    assert len(packages) == 2 * len(columns.split(","))
    for package in packages:
        if (package / "package.json").exists():
            subprocess.run("npm install --silent && npm test", shell=True, cwd=package, check=True)
        else:
            code = "import sys, unittest; sys.modules['jax'] = None; unittest.main('test_replay')"
            subprocess.run([sys.executable, "-c", code], cwd=package, check=True)
