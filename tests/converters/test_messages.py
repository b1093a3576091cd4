import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcross.converters.messages import few
from tests.converters.programs import cause_of, floats, program_of, started


def sort(x):
    return [jnp.sort(x, axis=0)]


def scatter(x):
    return [jax.ops.segment_sum(x, (x[:, 0] > 0).astype(np.int32), 2)]


def cholesky(x):
    return [jnp.linalg.cholesky(x)]


@pytest.mark.parametrize(
    ("name", "model", "expected"),
    [
        ("jax2tflite", sort, "sort"),
        ("jax2tflite", scatter, "LiteRT failed to prepare STABLEHLO_SCATTER."),
        ("jax2tf_xla", cholesky, "lapack_spotrf"),
        ("iree", cholesky, "IREE: failed to legalize 'stablehlo.custom_call' to lapack_spotrf"),
    ],
)
def test_one_cause_gives_one_short_message(name, model, expected, tmp_path_factory):
    causes = set()
    for x in (floats(3, 3), floats(5, 5)):
        folder = tmp_path_factory.mktemp("artifact")
        causes.add(cause_of(started(name), program_of(model, [x]), [x], folder))
    (cause,) = causes
    assert expected in cause
    assert len(cause) < 250


@pytest.mark.parametrize("name", ["onnx", "tfjs", "tensorflow"])
def test_a_runtime_error_loses_its_stack_and_source_paths(name, tmp_path):
    program = program_of(lambda x: [x.reshape(-1, 2).sum(1)], [floats(4)], shapes=["2*n"])
    cause = cause_of(started(name), program, [floats(5)], tmp_path)
    assert 0 < len(cause.splitlines()) <= 4
    assert not any(noise in cause for noise in (".cpp", ".cc", ".py", "0x", "std::"))


def test_an_openvino_error_loses_its_source_paths(tmp_path):
    converter = started("onnx@openvino")
    converter.convert(program_of(lambda w, x: [x @ w], [floats(2, 8)], [floats(8, 8)]), tmp_path)
    (tmp_path / "model.onnx").write_bytes(b"cut")
    with pytest.raises(RuntimeError, match=r"\.cpp") as raised:
        converter.load(tmp_path)
    cause = converter.summarize(raised.value)
    assert cause.startswith("OpenVINO: ")
    assert ".cpp" not in cause


def test_the_cause_is_found_in_megabytes_of_mlir():
    dump = '  %1 = "tfl.add"(%0, %0) : (tensor<2x?xf32>, tensor<2x?xf32>) -> tensor<2x?xf32>\n'
    error = RuntimeError("<unknown>:0: error: loc(unknown): no such cast\n" + dump * 50_000)
    assert started("jax2tflite").summarize(error) == "TFLiteConverter: no such cast"


def test_temporary_folders_addresses_and_repeats_are_dropped():
    lines = [
        f"bad {tempfile.gettempdir()}/tmp{n}/a/model.pb in <T at 0x7f00{n}ab>" for n in range(9)
    ]
    assert few(lines) == "bad model.pb in <T>"
