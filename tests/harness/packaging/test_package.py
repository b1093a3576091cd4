import json
import shutil
import subprocess
import sys
import tomllib
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcross import ModelHarness
from jaxcross.converters.runtimes.web import servers
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models.example import Row
from jaxcross.harness.models.flatten import FlatModel, leaf_paths
from jaxcross.harness.packaging.names import module_name
from jaxcross.harness.packaging.package import write_package
from jaxcross.harness.packaging.size_checks import size_checks
from jaxcross.harness.packaging.spec import PackageSpec, Tensor
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.reports.results import Accuracy, Caveat, CheckpointInfo
from tests.converters.programs import floats, started
from tests.reports.samples import Page
from tests.support import write

# Runs a script or a module where JAX and jaxcross cannot be imported.
WITHOUT_JAX = "import sys; sys.modules.update(dict.fromkeys({})); "
RUNTIMES = {
    "jax2tf_noxla": "tensorflow",
    "jax2tflite_noxla": "ai-edge-litert",
    "jax2onnx_noxla": "onnxruntime",
    "openvino": "openvino",
    "iree": "iree-base-runtime",
    "stablehlo": "jax",
}
HEAVY = ("tensorflow", "jax")


class Pair(NamedTuple):
    scale: jax.Array
    seed: jax.Array


def apply(weight, batch, pair):
    logits = batch["image"] @ weight * pair.scale
    return {"logits": logits, "aux": (batch["ids"] + 1, Pair(logits.sum(), pair.seed + 3))}


def spec_of(name, folder, shapes=None):
    batch = {"image": floats(2, 4), "ids": np.array([1, 255], np.uint8)}
    pair = Pair(np.float32(2), np.array([4_000_000_000], np.uint32))
    model = FlatModel.of(ModelHarness(apply, floats(4, 3), [batch, pair]))
    program, converter = model.program(Row("my/net", "my/net", shapes)), started(name)
    converter.convert(program, folder)
    paths = leaf_paths("output", model.structured(model.weights, *model.inputs))
    outputs = [np.asarray(y) for y in program.fn(*model.inputs)]

    def tensors(paths, specs):
        shapes = [tuple(d if isinstance(d, int) else str(d) for d in x.shape) for x in specs]
        return [
            Tensor(*row) for row in zip(paths, shapes, [x.dtype.name for x in specs], strict=True)
        ]

    return PackageSpec(
        "my/net",
        name,
        converter.package_template,
        folder,
        tensors(program.input_paths, program.input_specs),
        tensors(paths, jax.eval_shape(program.fn, *program.input_specs)),
        Reference.of(paths, [("trial 1", model.inputs, outputs)]).trials,
        versions=converter.versions(),
    )


@pytest.fixture(scope="module")
def onnx_spec(tmp_path_factory):
    return spec_of("jax2onnx_noxla", tmp_path_factory.mktemp("onnx"), ("(b, ...)", None))


def python(code, folder, banned=("jax", "jaxcross")):
    command = [sys.executable, "-c", WITHOUT_JAX.format(banned) + code]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def replay(folder, **options):
    return python("import unittest; unittest.main('test_replay')", folder, **options)


def spoil(folder, factor):
    """Scales JAX's recorded logits."""
    path = folder / "trials/1-output_3.bin"
    (np.fromfile(path, np.float32) * np.float32(factor)).tofile(path)


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=pytest.mark.slow) if RUNTIMES[n] in HEAVY else n for n in RUNTIMES],
)
def test_replays_with_only_its_runtime(name, tmp_path_factory, tmp_path):
    write_package(spec_of(name, tmp_path_factory.mktemp("artifact")), tmp_path)
    done = replay(tmp_path, banned=("jaxcross",) if name == "stablehlo" else ("jax", "jaxcross"))
    assert done.returncode == 0, done.stderr
    assert "Ran 1 test" in done.stderr
    needs = tomllib.loads((tmp_path / "pyproject.toml").read_text())["project"]["dependencies"]
    assert needs[0] == "numpy"
    assert needs[1].startswith((f"{RUNTIMES[name]}>=", f"{RUNTIMES[name]}=="))
    assert len(needs) == 2 or name == "stablehlo"


@pytest.mark.quick
def test_tfjs_package_replays_and_can_fail(tmp_path_factory, tmp_path):
    write_package(spec_of("jax2tfjs", tmp_path_factory.mktemp("artifact")), tmp_path)
    (tmp_path / "node_modules").symlink_to(servers.NODE_PACKAGES.folder / "node_modules")
    needs = json.loads((tmp_path / "package.json").read_text())["dependencies"]
    assert all(name.startswith("@tensorflow/tfjs-") for name in needs)
    subprocess.run(["node", "replay.test.js"], cwd=tmp_path, check=True)
    spoil(tmp_path, 1.001)
    done = subprocess.run(["node", "replay.test.js"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode
    assert "and JAX gives" in done.stdout


@pytest.mark.parametrize(
    ("accuracy", "within", "beyond"),
    [
        (Accuracy(), 1.00005, 1.001),
        (Accuracy(error_ratio=8), 1.001, 1.01),
        (Accuracy(error_ratio=9000, max_abs_error=1e-7), 1.00005, 1.001),
        (Accuracy(error_ratio=900, min_snr_db=20), 1.09, 1.15),
    ],
    ids=["tolerance", "cleared as rounding", "cleared near zero", "lossy"],
)
def test_the_replay_holds_the_cells_own_standard(accuracy, within, beyond, onnx_spec, tmp_path):
    for factor in (within, beyond):
        write_package(replace(onnx_spec, accuracy=accuracy), tmp_path)
        spoil(tmp_path, factor)
        assert ("FAILED (failures=1)" in replay(tmp_path).stderr) == (factor == beyond)


@pytest.mark.parametrize("near_ties", [None, 1, 2])
def test_the_replay_allows_the_near_ties_that_were_measured(near_ties, onnx_spec, tmp_path):
    (trial,) = onnx_spec.trials
    flipped = replace(trial, outputs=[trial.outputs[0] + 1, *trial.outputs[1:]])
    write_package(
        replace(onnx_spec, trials=[flipped], accuracy=Accuracy(near_ties=near_ties)), tmp_path
    )
    assert ("FAILED" in replay(tmp_path).stderr) == (near_ties != 2)


def test_predict_takes_the_models_own_structure_and_checks_it(onnx_spec, tmp_path):
    write_package(onnx_spec, tmp_path)
    code = """
from types import SimpleNamespace
from my_net_jax2onnx_noxla import predict
pair = SimpleNamespace(scale=2.0, seed=[1])
for ids in ([1, 2, 255], [1, 2], [1, 2, 256]):
    try:
        output = predict({"image": [[0, 1, 2, 3]] * 3, "ids": ids}, pair)
        print(output["logits"].shape, output["aux"][0], output["aux"][1].seed)
    except (TypeError, ValueError) as error:
        print(error)
"""
    assert python(code, tmp_path).stdout.splitlines() == [
        "(3, 3) [2 3 0] [4]",
        "input_0['image'] has the shape (3, 4). It must be ('b', 4), with b=2.",
        "input_0['ids'] holds values that are not uint8.",
    ]


@pytest.mark.parametrize("name", ["jax2onnx_noxla", "jax2tfjs"])
def test_predict_names_the_condition_that_a_size_breaks(name, tmp_path_factory, tmp_path):
    def smooth(_, x):
        return jax.lax.conv(x[:, None], jnp.ones((1, 1, 5)), (1,), "VALID")

    harness = ModelHarness(smooth, None, [floats(2, 7)], polymorphic_constraints=["t <= b + 6"])
    program = FlatModel.of(harness).program(Row("a", "a", ("(2*b, t)",)))
    converter, folder = started(name), tmp_path_factory.mktemp("artifact")
    converter.convert(program, folder)
    sides = [Tensor("inputs[0]", ("2*b", "t"), "float32")], [Tensor("output", (), "float32")]
    trials = Reference.of(["output"], [("trial 1", [floats(2, 7)], [floats(2, 1, 3)])]).trials
    spec = PackageSpec("a", "b", converter.package_template, folder, *sides, trials)
    write_package(replace(spec, size_checks={"serving_default": size_checks(program)}), tmp_path)
    outcomes = {"2*b": [3, 7], "b >= 1": [0, 7], "t <= b + 6": [2, 8], "t >= 5": [2, 4]}
    outcomes |= {"It must be": [2, 7, 1], "ran": [4, 8]}
    if name == "jax2tfjs":
        (tmp_path / "node_modules").symlink_to(servers.NODE_PACKAGES.folder / "node_modules")
        code = f"""
import * as tf from "@tensorflow/tfjs-core";
import {{ load, predict }} from "./index.js";
await load();
for (const shape of {list(outcomes.values())})
  console.log(await predict(tf.ones(shape)).then(() => "ran", (error) => error.message));
"""
        command = ["node", "--input-type=module", "-e", code]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    else:
        code = f"""
import numpy, a_b
for shape in {list(outcomes.values())}:
    try:
        print("ran", a_b.predict(numpy.ones(shape)).shape)
    except ValueError as error:
        print(error)
"""
        done = python(code.replace("a_b", module_name("a", "b")), tmp_path)
    for expected, line in zip(outcomes, done.stdout.splitlines(), strict=True):
        assert expected in line, done.stderr


def test_a_dtype_that_numpy_lacks_adds_its_library(tmp_path_factory, tmp_path):
    x, folder = np.array([1.5, -3], jnp.bfloat16), tmp_path_factory.mktemp("artifact")
    program = FlatModel.of(ModelHarness(lambda _, x: x * 2, None, [x])).program(Row("a", "a"))
    started("jax2onnx_noxla").convert(program, folder)
    sides = [[Tensor(path, (2,), "bfloat16")] for path in ("inputs[0]", "output")]
    trials = Reference.of(["output"], [("trial 1", [x], [x + x])]).trials
    write_package(PackageSpec("a", "b", "onnx", folder, *sides, trials), tmp_path)
    assert replay(tmp_path).returncode == 0
    assert '"ml-dtypes"' in (tmp_path / "pyproject.toml").read_text()


def test_stablehlo_needs_neither_x64_nor_the_cpu_as_jaxs_default(tmp_path_factory, tmp_path):
    x, folder = np.array([1 + 2**-40, -3]), tmp_path_factory.mktemp("artifact")
    with jax.enable_x64(True):
        program = FlatModel.of(ModelHarness(lambda _, x: x * 2, None, [x])).program(Row("a", "a"))
        started("stablehlo").convert(program, folder)
    sides = [[Tensor(path, (2,), "float64")] for path in ("inputs[0]", "output")]
    trials = Reference.of(["output"], [("trial 1", [x], [x + x])]).trials
    write_package(PackageSpec("a", "b", "stablehlo", folder, *sides, trials), tmp_path)
    code = """
import jax, unittest
jax.config.update("jax_default_device", "gpu")
assert unittest.main("test_replay", exit=False).result.wasSuccessful()
assert not jax.config.jax_enable_x64
"""
    done = python(code, tmp_path, banned=("jaxcross",))
    assert done.returncode == 0, done.stderr


def test_readme_has_the_facts_and_an_awkward_name_stays_text(onnx_spec, tmp_path):
    row = 'a"\'\'\'"""\\ {{ 7 * 7 }} 😀'
    facts = {"checkpoint": CheckpointInfo("runs/a", "f00d", 12), "accuracy": Accuracy(0.00125)}
    facts["caveats"] = [Caveat("probe", "It differs on <zeros>.")]
    write_package(replace(onnx_spec, row=row, **facts), tmp_path)
    readme = (tmp_path / "README.md").read_text()
    for fact in (row, "`input_0['image']` | `(b, 4)` | float32", "step 12", "f00d", "0.00125"):
        assert fact in readme
    assert "probe: It differs on <zeros>." in Page(readme).texts("li")
    assert f"onnxruntime | {onnx_spec.versions['onnxruntime']}" in readme
    assert row in tomllib.loads((tmp_path / "pyproject.toml").read_text())["project"]["description"]


def test_a_plugin_supplies_a_runtime_or_a_whole_template(onnx_spec, tmp_path):
    write(tmp_path / "short/runtime.py", "def load(folder): ...")
    write(tmp_path / "short/requirements.txt", "# Ours.\nmy-runtime>=2")
    write_package(replace(onnx_spec, template=tmp_path / "short"), tmp_path / "out")
    assert (tmp_path / "out" / module_name("my/net", "jax2onnx_noxla") / "runtime.py").is_file()
    assert '"my-runtime>=2",' in (tmp_path / "out/pyproject.toml").read_text()

    write(tmp_path / "whole/src/main.c.jinja", "// {{ spec.outputs[-1].path }}")
    write_package(replace(onnx_spec, template=tmp_path / "whole"), tmp_path / "out")
    assert (tmp_path / "out/src/main.c").read_text() == "// output['logits']"
    assert sorted(p.name for p in tmp_path.glob("out/[!.]*")) == ["model", "src", "trials"]

    write(tmp_path / "whole/bad.jinja", "{{ nothing }}")
    with pytest.raises(UsageError, match=r"bad\.jinja is faulty: 'nothing' is undefined"):
        write_package(replace(onnx_spec, template=tmp_path / "whole"), tmp_path / "out")
    with pytest.raises(UsageError, match="neither the absolute path of a folder nor one of"):
        write_package(replace(onnx_spec, template="onxx"), tmp_path / "out")


@pytest.mark.slow
def test_installs_and_passes_in_a_new_environment(onnx_spec, tmp_path):
    write_package(onnx_spec, tmp_path / "package")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    interpreter = tmp_path / "env/bin/python"
    subprocess.run([interpreter, "-m", "pip", "install", "-q", tmp_path / "package"], check=True)
    shutil.rmtree(tmp_path / "package" / module_name("my/net", "jax2onnx_noxla"))
    subprocess.run([interpreter, "-m", "unittest"], cwd=tmp_path / "package", check=True)
