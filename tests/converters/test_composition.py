"""A column is composed from records, and a new runtime needs nothing but its own record."""

import subprocess
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import onnx
import pytest

from jaxcross.converters.backends import TENSORFLOW, Backend, UnavailableError
from jaxcross.converters.columns import names
from jaxcross.converters.columns.names import listed_columns, parse_column
from jaxcross.converters.lowering.errors import UnsupportedError
from jaxcross.converters.registry import new_converter
from tests.converters.programs import assert_agrees, floats, loaded, program_of
from tests.support import jaxcross, write

# A runtime with an option of its own, which lacks a kernel and is always judged as lossy.
NPU = """
from dataclasses import replace

from jaxcross.converters.columns.runtime import Restrictions, Runtime
from jaxcross.converters.exporters.onnx.format import FORMAT
from jaxcross.converters.exporters.precisions import floor_options
from jaxcross.converters.loaders import onnxruntime
from jaxcross.converters.options import ColumnOption
from jaxcross.converters.runtimes.hosts.worker import InWorker

LACKS = ColumnOption("tan", "The kernel that this chip lacks.", name="lacks")


def restrictions(values):
    def without_kernel(pipeline):
        kernels = {k: v for k, v in pipeline.target.kernels.items() if k != values[LACKS]}
        return replace(pipeline, target=replace(pipeline.target, kernels=kernels))

    return Restrictions(without_kernel)


NPU = Runtime(
    name="npu",
    format=FORMAT,
    title="The NPU",
    description="on an NPU",
    host=lambda values: InWorker(onnxruntime),
    restrictions=restrictions,
    options=(LACKS, *floor_options(40.0)),
)
"""
REGISTERED = """
import jax, jaxcross, numpy as np
from jaxcross.converters.columns import names

names.RUNTIMES += (NPU,)
x = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)
jaxcross.example("m")(lambda: jaxcross.ModelHarness(lambda w, x: jax.nn.relu(x @ w), x.T, [x]))
"""


@pytest.fixture
def npu(monkeypatch):
    exec(NPU, defined := {})
    monkeypatch.setattr(names, "RUNTIMES", (*names.RUNTIMES, defined["NPU"]))


def test_a_name_gives_its_parts_and_comes_back():
    column = parse_column("litert+int8@webgpu")
    parts = column.format.name, column.precision.name, column.runtime.name
    assert (parts, column.stem) == (("litert", "int8", "webgpu"), "litert+int8")
    for name in (*(each.name for each in listed_columns()), "onnx+int4@1.17.3", "litert@2.14"):
        assert parse_column(name).name == name


@pytest.mark.parametrize(
    "name",
    [
        *("", "onnx+", "onnx@", "+int8", "onnx+int8+int8", "onnx@wasm+int8", "onnx@wasm@wasm"),
        *("onnx@webgl", "tfjs+int4", "tfjs@4.22.0", "onnx@1", "jax2onnx"),
    ],
)
def test_parts_that_do_not_go_together_are_no_column(name):
    assert parse_column(name) is None


@pytest.mark.parametrize(
    ("name", "options", "floor"),
    [
        ("litert@gpu", {}, None),
        ("litert@gpu", {"float64": "float32"}, 100),
        ("litert@gpu", {"float64": "float32", "float16": True}, 36),
        ("litert+fp16@gpu", {"float16": True}, 46),
        ("tfjs+int8", {"min_snr_db": 30}, 30),
    ],
)
def test_the_floor_is_the_precisions_or_else_the_lowest_of_the_options(name, options, floor):
    assert new_converter(name, options).min_snr_db == floor


def test_a_release_replaces_the_formats_default_and_an_unknown_option_is_refused():
    assert [parse_column(n).options["opset"].default for n in ("onnx", "onnx@1.14.0")] == [20, 18]
    with pytest.raises(ValueError, match="no option integer_io"):
        new_converter("tfjs+int8", {"integer_io": True})


def test_a_kernel_that_a_new_runtime_lacks_is_built_from_others_or_refused(npu, tmp_path):
    program = program_of(lambda x: [jnp.tan(jax.nn.relu(x) / 4)], [floats(3)])
    for lacks, has_tan in (("tan", False), ("erf", True)):
        with loaded(new_converter("onnx@npu", {"lacks": lacks}), program, tmp_path) as run:
            assert_agrees(run, program, [floats(3)])
        used = {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}
        assert ("Tan" in used) == has_tan
    with pytest.raises(UnsupportedError, match="needs relu"):
        new_converter("onnx@npu", {"lacks": "relu"}).convert(program, tmp_path)


def test_a_new_runtime_is_run_and_reported_in_every_precision(npu, tmp_path):
    write(tmp_path / "h.py", NPU, REGISTERED)
    flags = "--converters=onnx@npu,onnx+fp16@npu", "--converter_option=onnx@npu.lacks=erf"
    done = jaxcross("--harness_file=h.py", *flags, "--jobs=1", cwd=tmp_path)
    assert list(done.statuses.values()) == ["pass", "pass"]
    assert [cell["accuracy"]["min_snr_db"] for cell in done.cells.values()] == [40, 46]
    parts = "format", "precision", "runtime", "runtime_title", "lossy"
    assert [[each[part] for part in parts] for each in done.results["converters"]] == [
        ["onnx", "", "npu", "The NPU", True],
        ["onnx", "fp16", "npu", "The NPU", True],
    ]
    assert "The NPU" in (done.output_dir / "convert_models_results.md").read_text()


def test_without_tensorflow_only_its_columns_are_missing_and_name_the_extra():
    code = """if True:
        import sys
        from jaxcross.harness.catalog.entries import built_in_catalog
        sys.modules["tensorflow"] = None
        for name, entry in built_in_catalog(versions=False).converters.items():
            if '.[tensorflow]' in (entry.missing or ""):
                print(name)
    """
    missing = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert missing == ["tensorflow", "jax2tf_xla", "jax2tflite", "jax2tflite+flex", "tensorflowjs"]


@pytest.mark.parametrize("backend", [Backend("", "mine", "pip install mine"), TENSORFLOW])
def test_a_back_end_that_fails_at_import_is_not_called_missing(backend, tmp_path, monkeypatch):
    write(tmp_path / "too_old.py", "raise AttributeError('numpy has no attribute')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UnavailableError, match=r"is installed, but .*numpy has no") as raised:
        replace(backend, module="too_old").load()
    assert "NumPy" in str(raised.value)
    assert backend.install not in str(raised.value)
