"""Lossy cells in real runs: metrics, calibration, and the search."""

import json

import numpy as np
import pytest

from tests.support import jaxcross, write

MODELS = """
    import jax
    import jax.numpy as jnp
    import numpy as np

    import jaxcross

    RNG = np.random.default_rng(0)
    X = RNG.normal(size=(8, 64)).astype(np.float32)
    SHAPES = {"first": (64, 128), "touchy": (256, 32), "wide": (32, 256), "last": (256, 16)}
    KERNELS = {name: RNG.normal(size=shape) / shape[0] ** 0.5 for name, shape in SHAPES.items()}
    # Two large halves that nearly cancel, so that this layer's rounding drowns the rest.
    HALF = 3 * RNG.normal(size=(128, 32))
    KERNELS["touchy"] = np.concatenate([HALF, -HALF]) + 0.08 * RNG.normal(size=(256, 32))

    def layers(dense, x):
        x = dense("touchy", jnp.tile(jnp.tanh(dense("first", x)), 2))
        return dense("last", jnp.tanh(dense("wide", jnp.tanh(x))))

    def net(metric):
        apply = lambda w, x: layers(lambda name, x: x @ w[name], x)
        return jaxcross.ModelHarness(apply, KERNELS, [X], metric=metric)

    @jaxcross.example("linen")
    def linen():
        import flax.linen as nn

        class Net(nn.Module):
            @nn.compact
            def __call__(self, x):
                return layers(lambda name, x: nn.Dense(SHAPES[name][1], False, name=name)(x), x)

        variables = {"params": {name: {"kernel": kernel} for name, kernel in KERNELS.items()}}
        metric = jaxcross.metrics.cosine(max_drop=0.002, samples=64)
        return jaxcross.ModelHarness.from_linen(Net(), variables, [X], metric=metric)

    jaxcross.example("net")(lambda: net(jaxcross.metrics.cosine(max_drop=0.002)))
    jaxcross.example("loose")(lambda: net(jaxcross.metrics.cosine(max_drop=0.5)))
    jaxcross.example("labelled")(lambda: net(jaxcross.metrics.top1_accuracy(max_drop=0.9)))
    jaxcross.example("raises")(lambda: net(jaxcross.Metric(lambda y: 1 / 0, max_drop=0.1)))

    W = np.random.default_rng(1).normal(size=(64, 32)).astype(np.float32)

    @jaxcross.example("classes")
    def classes():
        def fn(x, n):
            return {"class": (x @ W).argmax(-1), "next": n + 1}

        return jaxcross.ModelHarness.from_function(fn, [X, np.arange(8, dtype=np.int32)])

    jaxcross.example("weightless")(lambda: jaxcross.ModelHarness.from_function(jax.numpy.sin, [X]))

    @jaxcross.converter("spy")
    class Spy(jaxcross.Converter):
        min_snr_db = 20.0
        spoils = jaxcross.Option(-1, "The output to add one to.")

        def convert(self, program, artifact_dir):
            self.run = jax.jit(program.fn)
            self.note(f"calibration {[int(batch[0].flat[0]) for batch in program.calibration()]}")

        def load(self, artifact_dir):
            return lambda xs: [y + (i == self.spoils) for i, y in enumerate(self.run(*xs))]
"""
FLAGS = ["--harness_file=models.py", "--jobs=1"]
QUIET = ["--nocache", "--nowrite_markdown"]


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "models.py", MODELS)
    return tmp_path


def kinds(cell):
    return [caveat["kind"] for caveat in cell.get("caveats", [])]


def test_a_metric_decides_and_classes_are_judged_by_agreement(folder):
    write(
        folder / "b.toml",
        '[[budget]]\nexample="loose"\nconverter="onnx+int8"\nmax_metric_drop=1e-4',
    )
    done = jaxcross(
        *FLAGS,
        "--nocache",
        "--examples=net,loose,classes,weightless",
        "--converters=onnx+int8",
        "--converter_option=onnx+int8.mode=static",
        "--baseline=b.toml",
        cwd=folder,
    )
    cells = done.cells
    strict, loose = cells["net", "onnx+int8"], cells["loose", "onnx+int8"]
    assert strict["status"] == "mismatch"
    assert "The cosine to JAX is 0." in strict["message"]
    assert loose["status"] == "pass"
    assert loose["accuracy"]["snr_db"] < 21
    assert loose["metric"]["samples"] >= 200
    assert 0 < loose["metric"]["margin"] < 0.05
    assert loose["quantisation"]["multiply_adds"] == {"int8": 1}
    assert kinds(loose) == ["calibration"]
    assert "max_metric_drop is 0.0001" in done.stdout

    assert cells["classes", "onnx+int8"]["status"] == "pass"
    assert 0.9 < cells["classes", "onnx+int8"]["accuracy"]["agreement"] <= 1
    assert kinds(cells["weightless", "onnx+int8"]) == ["size"]
    report = (done.output_dir / "convert_models_results.md").read_text()
    assert "### Metrics" in report
    assert "### What was quantised" in report

    changed = done.results
    for cell in changed["cells"]:
        if cell.get("metric"):
            cell["metric"]["value"] -= 0.2
    (folder / "new.json").write_text(json.dumps(changed))
    assert (
        "cosine to JAX"
        in jaxcross("diff", done.output_dir / "results.json", "new.json", cwd=folder).stdout
    )


def test_classes_must_mostly_agree_and_other_integers_must_all_be_equal(folder):
    cells = jaxcross(
        *FLAGS,
        *QUIET,
        "--examples=classes",
        "--converters=litert+int4,spy",
        "--converter_option=spy.spoils=1",
        "--converter_option=litert+int4.min_agreement=0.99",
        cwd=folder,
    ).cells
    assert "output['class'] equals JAX's in" in cells["classes", "litert+int4"]["message"]
    assert "output['next'] differs" in cells["classes", "spy"]["message"]


def test_real_batches_are_dealt_apart_and_bring_their_labels(folder):
    x = np.random.default_rng(2).normal(size=(64, 64))
    x[:, 0] = np.arange(64)
    np.savez(folder / "real.npz", x=x, labels=np.arange(64) % 10)
    flags = [*FLAGS, *QUIET, "--examples=labelled", "--inputs=real.npz"]
    cells = jaxcross(*flags, "--converters=spy,litert+int8", cwd=folder).cells
    firsts = json.loads(cells["labelled", "spy"]["notes"][0].removeprefix("calibration "))
    assert len(firsts) == 2
    assert firsts != [32, 48]  # As they would be in the file's own order.
    for cell in cells.values():
        assert (cell["status"], cell["metric"]["samples"], kinds(cell)) == ("pass", 32, [])


@pytest.mark.parametrize(
    ("flags", "code", "cause"),
    [
        (["--examples=raises"], 2, "raised ZeroDivisionError"),
        (["--examples=labelled"], 2, "needs labels"),
        (["--examples=labelled", "--inputs=short.npz"], 2, "inputs have 32 rows"),
        (["--examples=net", "--converter_option=onnx+int8.recipe=r.toml"], 1, "nearest are "),
        (["--examples=loose", "--converter_option=onnx+int8.recipe=none.toml"], 2, "No such file"),
        (["--examples=classes", "--inputs=nan.npz"], 1, "has NaN in inputs[0]"),
    ],
)
def test_bad_input_gets_a_clear_error_and_leaves_no_file(flags, code, cause, folder):
    x = np.ones((32, 64))
    np.savez(folder / "short.npz", x=x, labels=np.arange(9))
    x[::2, 3] = np.nan
    np.savez(folder / "nan.npz", x, np.arange(32))
    write(folder / "r.toml", '[layers]\n"frist" = "fp16"')
    done = jaxcross("export", "m.onnx", "--precision=int8", *FLAGS, *flags, cwd=folder)
    assert (done.returncode, (folder / "m.onnx").exists()) == (code, False)
    assert cause in done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr


def test_the_search_keeps_the_one_sensitive_layer_and_its_recipe_replays(folder):
    flags, replay = [*FLAGS, "--examples=linen"], "--converter_option=litert+int8.recipe=r.toml"
    done = jaxcross("search", "r.toml", *flags, "--converters=litert+int8", cwd=folder)
    assert done.returncode == 0, done.stdout
    assert "Search: as it is" in done.stderr
    cell = done.cells["linen", "litert+int8"]
    assert [layer["name"] for layer in cell["quantisation"]["kept"]] == ["Net/touchy"]
    worst = cell["search"]["sensitive"][0]
    assert (worst["name"], worst["source"].partition(":")[0]) == ("Net/touchy", "models.py")
    assert cell["search"]["recipe"] == (folder / "r.toml").read_text()
    assert list((done.output_dir / "plots").glob("search-*.svg"))

    for name, more in (("a", "--seed=5"), ("b", "--nocheck")):
        jaxcross("export", f"{name}.tflite", "--precision=int8", *flags, replay, more, cwd=folder)
    jaxcross("package", *flags, "--converters=litert+int8", replay, cwd=folder)
    (packaged,) = folder.glob("jaxcross-packages/**/model.tflite")
    contents = {file.read_bytes() for file in (folder / "a.tflite", folder / "b.tflite", packaged)}
    assert [len(content) for content in contents] == [cell["artifact_bytes"]]


def test_a_search_that_cannot_meet_its_limits_shows_the_closest_and_writes_nothing(folder):
    flags = [*FLAGS, "--examples=net", "--converters=onnx+int8", "--max_size=64K"]
    done = jaxcross("search", "r.toml", *flags, "--time_limit=0.01", cwd=folder)
    assert (done.returncode, (folder / "r.toml").exists()) == (1, False)
    assert "No recipe was written. The closest:" in done.stdout
    found = done.cells["net", "onnx+int8"]["search"]
    assert (found["cut_short"], len(found["candidates"])) == (True, 1)
