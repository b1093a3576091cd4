import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcross.converters.onnx import export
from tests.converters.programs import assert_agrees, floats, loaded, program_of, started
from tests.support import jaxcross, write


@pytest.mark.parametrize("name", ["jax2onnx_noxla", "openvino"])
def test_a_large_model_keeps_its_weights_outside_the_protobuf(name, tmp_path, monkeypatch):
    def model(first, second, x):
        return [jax.lax.scan(lambda h, _: (jnp.tanh(h @ second), None), x @ first, length=9)[0]]

    monkeypatch.setattr(export, "MAX_INLINE_BYTES", 1000)
    weights = [floats(131, 130) / 20, floats(130, 130, seed=1) / 20]
    program = program_of(model, [floats(2, 131)], weights)
    with loaded(started(name), program, tmp_path) as run:
        assert_agrees(run, program, [floats(2, 131)])
    if name == "jax2onnx_noxla":
        assert (tmp_path / "model.onnx").stat().st_size < weights[1].nbytes / 4


@pytest.mark.parametrize("opset", [export.OPSET.choices[0], export.OPSET.choices[-1]])
def test_writes_a_valid_file_of_the_chosen_opset(opset, tmp_path):
    onnx = pytest.importorskip("onnx")
    inputs = [floats(5, 3), np.array([1, 1, 0, 7, -1], np.int32)]
    program = program_of(lambda x, i: [jax.ops.segment_sum(x, i, 3), i // 4], inputs)
    with loaded(started("jax2onnx_noxla", opset=opset), program, tmp_path) as run:
        assert_agrees(run, program, inputs)
    model = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(model)
    assert model.opset_import[0].version == opset


def test_the_two_columns_share_one_export_of_one_program(tmp_path_factory):
    traces = []

    def scaled(factor):
        return program_of(lambda x: [traces.append(factor) or x * factor], [floats(3)])

    first, second = scaled(2), scaled(3)
    cells = [("jax2onnx_noxla", first, 18), ("openvino", first, 18), ("openvino", second, 18)]
    for index, (name, program, opset) in enumerate([*cells, ("jax2onnx_noxla", second, 17)]):
        converter = started(name, opset=opset)
        with loaded(converter, program, tmp_path_factory.mktemp("artifact")) as run:
            assert run([np.ones(3, np.float32)])[0][0] == traces[-1]
        assert (converter.borrowed_seconds > 0) == (index == 1)
    assert traces == [2, 3, 3]


def test_jax2onnx_passes_what_it_can_and_names_what_it_cannot(tmp_path):
    pytest.importorskip("onnxruntime")
    source = """
        import jax, jaxcross, numpy as np
        x = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)

        @jaxcross.example("twice", polymorphic_shapes=[["(b, _)", None]])
        def twice():
            return jaxcross.ModelHarness(lambda v, x, unused: [x * v] * 2, x[0], [x, x])

        @jaxcross.example("callback")
        def callback():
            return jaxcross.ModelHarness(lambda v, x: jax.pure_callback(np.sin, x, x), None, [x])
    """
    harness = write(tmp_path / "h.py", source)
    done = jaxcross(f"--harness_file={harness}", "--converters=jax2onnx", "--jobs=1", cwd=tmp_path)
    assert list(done.statuses.values()) == ["pass", "pass", "convert_error"]
    assert "pure_callback" in done.cells["callback", "jax2onnx"]["message"]
