import contextlib
import importlib
import io
import json
import subprocess
import sys
import tomllib
import unittest
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcross import ModelHarness
from jaxcross.converters import loaders
from jaxcross.converters.base import Converter
from jaxcross.converters.runtimes.web import servers
from jaxcross.converters.stateful import StatefulProgram
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models.example import Row
from jaxcross.harness.models.flatten import FlatModel, leaf_paths
from jaxcross.harness.packaging.call_checks import call_checks
from jaxcross.harness.packaging.names import module_name
from jaxcross.harness.packaging.package import write_package
from jaxcross.harness.packaging.spec import EntrySignature, PackageSpec
from jaxcross.harness.packaging.templates import template_of
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.reports.results import Accuracy, Caveat, CheckpointInfo, Tensor
from tests.converters.programs import floats, program_of, started
from tests.reports.samples import Page
from tests.support import write

# Runs a script or a module where JAX and jaxcross cannot be imported.
WITHOUT_JAX = "import sys; sys.modules.update(dict.fromkeys({})); "
RUNTIMES = {
    "tensorflow": "tensorflow",
    "litert": "ai-edge-litert",
    "onnx": "onnxruntime",
    "onnx@openvino": "openvino",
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

    signature = EntrySignature(
        tensors(program.input_paths, program.input_specs),
        tensors(paths, jax.eval_shape(program.fn, *program.input_specs)),
    )
    spec = one_call_spec(converter, folder, signature, model.inputs, outputs)
    return replace(spec, row="my/net", converter=name, versions=converter.versions())


def one_call_spec(converter, folder, signature, inputs, outputs):
    run = Reference.of([y.path for y in signature.outputs], [("trial 1", inputs, outputs)]).trials
    template = template_of(converter, "b", folder)
    return PackageSpec("a", "b", template, folder, {"serving_default": signature}, [run])


def doubling_spec(name, x, folder):
    program = FlatModel.of(ModelHarness(lambda _, x: x * 2, None, [x])).program(Row("a", "a"))
    converter = started(name)
    converter.convert(program, folder)
    sides = [[Tensor(path, x.shape, x.dtype.name)] for path in ("inputs[0]", "output")]
    return one_call_spec(converter, folder, EntrySignature(*sides), [x], [x + x])


def plugin(template):
    class Plugin(Converter):
        package_template = template

        def convert(self, program, artifact_dir): ...

    return Plugin()


@pytest.fixture(scope="module")
def onnx_spec(tmp_path_factory):
    return spec_of("onnx", tmp_path_factory.mktemp("onnx"), ("(b, ...)", None))


def python(code, folder, banned=("jax", "jaxcross")):
    command = [sys.executable, "-c", WITHOUT_JAX.format(banned) + code]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def replay(folder, **options):
    return python("import unittest; unittest.main('test_replay')", folder, **options)


@contextlib.contextmanager
def imported(folder, name):
    """A package's module in this process, which forgets it afterwards."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setattr(sys, "dont_write_bytecode", True)
        try:
            yield importlib.import_module(name)
        finally:
            for key, module in list(sys.modules.items()):
                if str(vars(module).get("__file__") if module else "").startswith(str(folder)):
                    del sys.modules[key]


def replay_failures(folder):
    """How many comparisons of the package's own test fail."""
    with imported(folder, "test_replay") as module:
        suite = unittest.defaultTestLoader.loadTestsFromModule(module)
        result = unittest.TextTestRunner(io.StringIO()).run(suite)
    assert (result.testsRun, result.errors) == (1, [])
    return len(result.failures)


def replay_in_node(folder):
    if not (modules := folder / "node_modules").exists():
        modules.symlink_to(servers.NODE_PACKAGES.folder / "node_modules")
    return subprocess.run(["node", "replay.test.js"], cwd=folder, capture_output=True, text=True)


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
    shipped = {file.name: file.read_bytes() for file in tmp_path.glob("*/loaders/*.py")}
    assert len(shipped) == (6 if name == "litert" else 5)
    assert shipped == {x: Path(loaders.__file__).with_name(x).read_bytes() for x in shipped}


@pytest.mark.quick
def test_tfjs_package_replays_and_can_fail(tmp_path_factory, tmp_path):
    write_package(spec_of("tfjs", tmp_path_factory.mktemp("artifact")), tmp_path)
    needs = json.loads((tmp_path / "package.json").read_text())["dependencies"]
    assert all(name.startswith("@tensorflow/tfjs-") for name in needs)
    script = "graph_models.js"
    assert (tmp_path / "runtime" / script).read_bytes() == (servers.FOLDER / script).read_bytes()
    done = replay_in_node(tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    spoil(tmp_path, 1.001)
    done = replay_in_node(tmp_path)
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
        assert replay_failures(tmp_path) == (factor == beyond)


@pytest.mark.parametrize("near_ties", [None, 1, 2])
def test_the_replay_allows_the_near_ties_that_were_measured(near_ties, onnx_spec, tmp_path):
    (trial,) = onnx_spec.trials
    flipped = replace(trial, outputs=[trial.outputs[0] + 1, *trial.outputs[1:]])
    write_package(
        replace(onnx_spec, runs=[[flipped]], accuracy=Accuracy(near_ties=near_ties)), tmp_path
    )
    assert replay_failures(tmp_path) == (near_ties != 2)


def test_predict_takes_the_models_own_structure_and_checks_it(onnx_spec, tmp_path):
    write_package(onnx_spec, tmp_path)
    image, pair = [[0, 1, 2, 3]] * 3, SimpleNamespace(scale=2.0, seed=[1])
    with imported(tmp_path, "my_net_onnx") as package:
        output = package.predict({"image": image, "ids": [1, 2, 255]}, pair)
        with pytest.raises(ValueError, match="shape") as wrong_shape:
            package.predict({"image": image, "ids": [1, 2]}, pair)
        with pytest.raises(TypeError, match=r"input_0\['ids'\] holds values that are not uint8"):
            package.predict({"image": image, "ids": [1, 2, 256]}, pair)
    assert output["logits"].shape == (3, 3)
    assert (output["aux"][0].tolist(), output["aux"][1].seed.tolist()) == ([2, 3, 0], [4])
    expected = "input_0['image'] has the shape (3, 4). It must be ('b', 4), with b=2."
    assert str(wrong_shape.value) == expected


def test_predict_refuses_what_its_dtype_cannot_hold(tmp_path_factory, tmp_path):
    write_package(doubling_spec("onnx", floats(1), tmp_path_factory.mktemp("artifact")), tmp_path)
    lossy = [["1.5"], [b"1"], [1 + 2j], [None], [1e39], [2**24 + 1], [2**70]]
    lossy += [np.array([1], "datetime64[s]"), np.ma.masked_array([1.0], [True])]
    with imported(tmp_path, "a_b") as package:
        for value in lossy:
            with pytest.raises(TypeError, match=r"input_0 holds .* not float32"):
                package.predict(value)
        for value in ([0.1], [True], [2**30], [-np.inf], np.ones(1, jnp.bfloat16)):
            assert package.predict(value) == 2 * np.float32(value)


@pytest.mark.parametrize("lost", ["calls", "outputs"])
def test_a_replay_that_lacks_jaxs_outputs_fails(lost, onnx_spec, tmp_path):
    write_package(onnx_spec, tmp_path)
    index = tmp_path / "trials/trials.json"
    calls = [] if lost == "calls" else json.loads(index.read_text())
    index.write_text(json.dumps([call | {"outputs": []} for call in calls]))
    assert replay_failures(tmp_path) == 1


@pytest.mark.parametrize("name", ["onnx", "tfjs"])
def test_predict_names_the_condition_that_a_size_breaks(name, tmp_path_factory, tmp_path):
    def smooth(_, x):
        return jax.lax.conv(x[:, None], jnp.ones((1, 1, 5)), (1,), "VALID")

    harness = ModelHarness(smooth, None, [floats(2, 7)], polymorphic_constraints=["t <= b + 6"])
    program = FlatModel.of(harness).program(Row("a", "a", ("(2*b, t)",)))
    converter, folder = started(name), tmp_path_factory.mktemp("artifact")
    converter.convert(program, folder)
    sides = [Tensor("inputs[0]", ("2*b", "t"), "float32")], [Tensor("output", (), "float32")]
    signature = EntrySignature(*sides, call_checks(program))
    spec = one_call_spec(converter, folder, signature, [floats(2, 7)], [floats(2, 1, 3)])
    write_package(spec, tmp_path)
    outcomes = {"2*b": [3, 7], "b >= 1": [0, 7], "t <= b + 6": [2, 8], "t >= 5": [2, 4]}
    outcomes |= {"It must be": [2, 7, 1], "ran": [4, 8]}
    if name == "tfjs":
        (tmp_path / "node_modules").symlink_to(servers.NODE_PACKAGES.folder / "node_modules")
        code = f"""
import * as tf from "@tensorflow/tfjs-core";
import {{ load, predict }} from "./index.js";
const fails = () => load("file:///gone/").then(() => process.exit(1), () => {{}});
await fails();
if ((await load()).inputs[0].name !== "x") throw new Error("load gives no GraphModel");
fails(); // The model that works stays.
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
    write_package(doubling_spec("onnx", x, folder), tmp_path)
    assert replay(tmp_path).returncode == 0
    assert '"ml-dtypes"' in (tmp_path / "pyproject.toml").read_text()


def test_stablehlo_needs_neither_x64_nor_the_cpu_as_jaxs_default(tmp_path_factory, tmp_path):
    x, folder = np.array([1 + 2**-40, -3]), tmp_path_factory.mktemp("artifact")
    with jax.enable_x64(True):
        write_package(doubling_spec("stablehlo", x, folder), tmp_path)
    with jax.default_device("gpu"):
        assert replay_failures(tmp_path) == 0
    assert not jax.config.jax_enable_x64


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
    assert (tmp_path / "out" / module_name("my/net", "onnx") / "runtime.py").is_file()
    assert '"my-runtime>=2",' in (tmp_path / "out/pyproject.toml").read_text()

    write(tmp_path / "whole/src/main.c.jinja", "// {{ spec.outputs[-1].path }}")
    write_package(replace(onnx_spec, template=tmp_path / "whole"), tmp_path / "out")
    assert (tmp_path / "out/src/main.c").read_text() == "// output['logits']"
    assert sorted(p.name for p in tmp_path.glob("out/[!.]*")) == ["model", "src", "trials"]

    write(tmp_path / "whole/bad.jinja", "{{ nothing }}")
    with pytest.raises(UsageError, match=r"bad\.jinja is faulty: 'nothing' is undefined"):
        write_package(replace(onnx_spec, template=tmp_path / "whole"), tmp_path / "out")
    with pytest.raises(UsageError, match="neither the absolute path of a folder nor one of"):
        template_of(plugin("onxx"), "mine", onnx_spec.artifact)


@pytest.mark.parametrize(("name", "column"), [("onnx", "onnx"), ("litert", "litert")])
def test_a_plugin_names_a_built_in_template_for_its_numbered_file(name, column, tmp_path):
    x, y = floats(3), floats(3, seed=1)
    names = {"input_names": ["input_1", "input_0"]}  # The file has them in the other order.
    harness = ModelHarness(lambda _, y, x: x - y, None, [y, x], output_names=["output_0"], **names)
    (folder := tmp_path / "artifact").mkdir()
    started(column).convert(FlatModel.of(harness).program(Row("a", "a")), folder)
    inputs = [Tensor(f"inputs[{index}]", (3,), "float32") for index in (0, 1)]
    signature = EntrySignature(inputs, [Tensor("output", (3,), "float32")])
    write_package(one_call_spec(plugin(name), folder, signature, [x, y], [x - y]), tmp_path / "out")
    assert replay_failures(tmp_path / "out") == 0


@pytest.mark.parametrize("name", ["onnx", "tfjs"])
def test_a_session_replays_each_run_from_the_initial_state(name, tmp_path):
    def add(x, total):
        return [total + x, total + x]

    x, folder = np.float32([1, 2]), tmp_path / "artifact"
    folder.mkdir()
    program, converter = (
        StatefulProgram("a", {"add": program_of(add, [x, x])}, [x], ["t"]),
        started(name),
    )
    converter.convert_stateful(program, folder)
    signature = EntrySignature(
        *([Tensor(path, (2,), "float32")] for path in ("inputs[0]", "output"))
    )
    calls = Reference.of(["output"], [(f"step {n}", [x], [n * x]) for n in (2, 3)]).trials
    run = [replace(call, entry="add") for call in calls]
    template = template_of(converter, name, folder)
    spec = PackageSpec("a", "b", template, folder, {"add": signature}, [], has_state=True)
    write_package(replace(spec, runs=[run, run[:1]]), package := tmp_path / "package")
    if name == "tfjs":
        assert replay_in_node(package).returncode == 0
    else:
        assert replay_failures(package) == 0
        write_package(replace(spec, runs=[run[:1], run[1:]]), package)
        assert replay_failures(package) > 0
