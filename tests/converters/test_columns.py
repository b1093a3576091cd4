import importlib.util
import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcross.converters import registry
from jaxcross.converters.backends import NO_TELEMETRY
from jaxcross.converters.loaders.dtypes import Dtypes
from jaxcross.converters.registry import built_in_names, converter_class, new_converter
from jaxcross.converters.shared_files import SharedFiles
from jaxcross.converters.signature import Names
from tests.converters.programs import assert_agrees, floats, loaded, program_of, started
from tests.support import ROOT

LOWERED = ["tensorflow", "tfjs", "litert", "onnx", "onnx@openvino"]
# jax2onnx patches JAX, so its tests run it in a worker.
EXACT = ["jax2tf_xla", "jax2tflite", "jax2tflite+flex", "iree", "stablehlo", *LOWERED]


def alike_outputs(large, bias, x, unused, y):
    hidden = jax.nn.relu(x @ large + bias)
    return [hidden, hidden, y, *(y * scale for scale in range(2, 12))]


# The columns share each program, so that JAX compiles it once.
ALIKE_INPUTS = [floats(2, 128), floats(3), floats(2, 128, seed=1)]
ALIKE = program_of(alike_outputs, ALIKE_INPUTS, [floats(128, 128), floats(128)])
SYMBOLIC = program_of(lambda w, x: [jnp.tanh(x @ w)], [floats(2, 4)], [floats(4, 3)], ["b, _"])


@pytest.mark.quick
@pytest.mark.parametrize("name", EXACT)
def test_outputs_of_one_shape_keep_their_order(name, tmp_path):
    program, inputs = ALIKE, ALIKE_INPUTS
    with loaded(started(name), program, tmp_path) as run:
        first = run(inputs)
        kept = [y.copy() for y in first]
        assert_agrees(run, program, [x + 1 for x in inputs])
        np.testing.assert_array_equal(first, kept)


@pytest.mark.parametrize("name", EXACT)
def test_one_symbolic_artifact_runs_at_every_size(name, tmp_path):
    with loaded(started(name), SYMBOLIC, tmp_path) as run:
        for size in (2, 1, 7):
            assert_agrees(run, SYMBOLIC, [floats(size, 4, seed=size)])


@pytest.mark.parametrize("name", LOWERED)
def test_dtypes_that_a_runtime_lacks_come_back(name, tmp_path):
    inputs = [
        np.array([0, 4_000_000_000], np.uint32),
        np.array([3, 255], np.uint8),
        np.array([1.5, -2], jnp.bfloat16),
        np.array([True, False]),
        np.array(7, np.int32),
    ]
    program = program_of(lambda a, b, c, d, e: [a + 5, b + 1, c * 2, ~d, e - 1], inputs)
    with loaded(started(name), program, tmp_path) as run:
        assert_agrees(run, program, inputs)


def test_the_two_jax2tf_routes_to_litert_share_one_saved_model(tmp_path_factory):
    traces, shared_files = [], SharedFiles(tmp_path_factory.mktemp("shared_files"), readers=2)
    program = program_of(lambda x: [traces.append(None) or x * 2], [floats(3)])
    for name in ("jax2tflite", "jax2tflite+flex"):
        converter = started(name)
        converter.shared_files = shared_files
        with loaded(converter, program, tmp_path_factory.mktemp("artifact")) as run:
            assert run([np.ones(3, np.float32)])[0][0] == 2
    assert (len(traces), converter.borrowed_seconds > 0) == (1, True)


@pytest.mark.parametrize("name", ["onnx", "onnx@openvino", "litert", "tfjs", "tensorflow"])
def test_names_out_of_alphabetical_order_keep_jaxs_order(name, tmp_path):
    names = Names(["z.Image 1", "z_image_1"], ["z.Image 1", "b", "a"])
    inputs = [floats(3), floats(3, seed=1)]
    program = program_of(lambda x, y: [x - y, y, x], inputs, names=lambda: names)
    with loaded(started(name), program, tmp_path) as run:
        assert_agrees(run, program, inputs)
    assert any(b"z.Image 1" in file.read_bytes() for file in tmp_path.glob("*.*") if file.is_file())


@pytest.mark.parametrize("name", ["onnx", "litert", "tfjs", "tensorflow"])
def test_complex_inputs_and_outputs(name, tmp_path):
    inputs = [(floats(2, 3) + 1j * floats(2, 3, seed=1)).astype(np.complex64)]
    program = program_of(
        lambda z: [z.conj(), z[0, 0] * 2, z.real.astype(z.dtype), jnp.full(2, 1j)],
        inputs,
        shapes=["b, _"],
    )
    with loaded(started(name), program, tmp_path) as run:
        assert_agrees(run, program, inputs)


@pytest.mark.parametrize("name", ["litert", "tfjs"])
def test_float64_is_refused_or_computed_in_float32_and_judged_as_lossy(name, tmp_path):
    x = np.array([[0.3, 1 + 1e-12, -2.0]])
    with jax.enable_x64(True):
        program = program_of(lambda x: [jax.scipy.special.erf(x).sort(), x.argmax(1)], [x])
        with pytest.raises(NotImplementedError, match="the option float64=float32"):
            started(name).convert(program, tmp_path)
        converter = started(name, float64="float32")
        with loaded(converter, program, tmp_path) as run:
            (values, places), expected = run([x]), program.fn(x)[0]
    assert (values.dtype, places.dtype, converter.min_snr_db) == (np.float64, np.int64, 100)
    np.testing.assert_allclose(values, expected, rtol=1e-6)


def test_a_plugin_keeps_a_name_that_a_format_has(monkeypatch):
    monkeypatch.setattr(registry, "_added", {})
    own = registry.converter("onnx")(type("Own", (converter_class("stablehlo"),), {}))
    assert (converter_class("onnx"), registry.is_built_in("onnx")) == (own, False)
    assert registry.converter_names().count("onnx") == 1


def test_keras_is_imported_only_when_it_is_used():
    if not importlib.util.find_spec("keras"):
        pytest.skip("Keras is not installed.")
    code = """if True:
        import os, sys
        from jaxcross.converters.registry import new_converter
        new_converter("jax2tf_xla").start()
        assert "keras" not in sys.modules
        assert sys.modules["tensorflow"].keras.optimizers.Adam
        os._exit(0)  # Unloading the two takes seconds.
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_only_a_declared_carrier_is_undone():
    dtypes = Dtypes("tfjs", [], ["uint8", "uint8", "float32"], {"uint8": "int32"})
    outputs = [np.ones(2, np.int32), np.ones(2, np.float32), np.ones(2, np.int32)]
    assert [y.dtype.name for y in dtypes.restore(outputs)] == ["uint8", "float32", "int32"]


@pytest.mark.parametrize("name", ["litert", "onnx", "onnx@openvino", "iree"])
def test_runs_on_two_threads(name, tmp_path):
    program = program_of(lambda w, x: [x @ w], [floats(16, 16)], [floats(16, 16, seed=1)])
    converter = started(name)
    converter.threads = 2
    with loaded(converter, program, tmp_path) as run:
        assert_agrees(run, program, [floats(16, 16)])


def test_our_saved_model_holds_large_weights_as_variables_and_no_xla_op(tmp_path):
    weight = floats(256, 256)
    program = program_of(lambda w, x: [x @ w], [floats(1, 256)], [weight])
    started("tensorflow").convert(program, tmp_path)
    graph = (tmp_path / "saved_model.pb").read_bytes()
    assert len(graph) < weight.nbytes / 4
    assert b"MatMul" in graph
    assert b"XlaCallModule" not in graph


@pytest.mark.parametrize(
    "name",
    LOWERED + [n for n in built_in_names() if "@" in n or n.endswith(("fp16", "int8", "int4"))],
)
def test_description_owns_up_to_the_lowering(name):
    assert "jaxcross's own lowering" in new_converter(name).column.description


def test_the_manual_has_every_column_and_option_and_a_plugin_that_works(tmp_path, monkeypatch):
    manual = (ROOT / "docs/converters.md").read_text()
    for name in built_in_names():
        assert re.search(rf"^\| (`\S+`, )*`{re.escape(name)}`", manual, re.MULTILINE)
        for key, option in new_converter(name).options().items():
            default = option.default
            shown = str(default).lower().removesuffix(".0")
            assert re.search(rf"[.`]{key}`[^|]*\|[^|]*{shown}", manual), key
    monkeypatch.setattr(registry, "_added", {})
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {})
    program = program_of(lambda x: [jnp.sin(x)], [floats(3)])
    with loaded(started("exported"), program, tmp_path) as run:
        assert_agrees(run, program, [floats(3)])


def test_describing_the_columns_imports_no_back_end():
    code = """if True:
        import sys
        from jaxcross.converters.registry import built_in_names, new_converter
        names = [*built_in_names(), "onnx+int8@1.17.3", "litert+int4@webgpu"]
        for each in map(new_converter, names):
            each.missing(), each.versions(), each.options(), each.announcement()
        heavy = {"jax", "numpy", "tensorflow", "onnx", "onnxruntime", "openvino"}
        assert not heavy & set(sys.modules), heavy & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", ["jax2onnx", "onnx", "onnx@openvino"])
def test_telemetry_is_off_before_the_first_back_end_is_imported(name):
    if reason := new_converter(name).missing():
        pytest.skip(reason)
    code = """if True:
        import os, sys
        from jaxcross.converters.registry import new_converter
        converter = new_converter(sys.argv[1])
        back_ends = {backend.module for backend in converter.requires}

        def watch(event, arguments):
            if event == "exec" and back_ends & set(sys.modules):
                names = ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT")
                print(*map(os.environ.get, names), flush=True)
                os._exit(0)  # Before any of its code runs.

        sys.addaudithook(watch)
        converter.start()
    """
    env = {key: value for key, value in os.environ.items() if key not in NO_TELEMETRY}
    assert (
        subprocess.check_output([sys.executable, "-c", code, name], env=env).split() == [b"1"] * 2
    )
