import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest

from jaxcross.converters.exporters.onnx import file
from jaxcross.converters.shared_files import SharedFiles
from tests.converters.programs import assert_agrees, floats, loaded, program_of, started
from tests.support import jaxcross, write


@pytest.mark.parametrize("name", ["onnx", "onnx@openvino"])
def test_a_large_model_keeps_its_weights_outside_the_protobuf(name, tmp_path, monkeypatch):
    def model(first, second, x):
        return [jax.lax.scan(lambda h, _: (jnp.tanh(h @ second), None), x @ first, length=9)[0]]

    monkeypatch.setattr(file, "PROTOBUF_LIMIT", 1000)
    weights = [floats(131, 130) / 20, floats(130, 130, seed=1) / 20]
    program = program_of(model, [floats(2, 131)], weights)
    with loaded(started(name), program, tmp_path) as run:
        assert_agrees(run, program, [floats(2, 131)])
    if name == "onnx":
        assert (tmp_path / "model.onnx").stat().st_size < weights[1].nbytes / 4


@pytest.fixture(scope="module")
def with_newer_ops():
    """A program that uses each operator set's additions, and its inputs. JAX traces it once."""

    @jax.jit
    def model(x, i):
        rows = jax.nn.gelu(jax.nn.standardize(x))
        rows *= jax.lax.rsqrt((rows**2).mean(-1, keepdims=True) + 0.1)
        mixed = jax.nn.softmax(jnp.where(i > 0, rows @ x.T, -1e38)) @ x
        return [jax.ops.segment_sum(mixed, i, 3), i // 4 ^ i]

    inputs = [floats(5, 3), np.array([1, 1, 0, 7, -1], np.int32)]
    return program_of(model, inputs, shapes=["b, _", "b"]), inputs


@pytest.mark.parametrize(
    ("opset", "ir_version"), [(16, 8), (17, 8), (18, 8), (20, 9), (21, 10), (23, 11)]
)
def test_writes_a_valid_file_of_the_chosen_opset(opset, ir_version, with_newer_ops, tmp_path):
    program, inputs = with_newer_ops
    with loaded(started("onnx", opset=opset), program, tmp_path) as run:
        assert_agrees(run, program, inputs)
        assert_agrees(run, program, [inputs[0][:2], np.zeros(2, np.int32)])
    written = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(written, full_check=True)
    assert (written.opset_import[0].version, written.ir_version) == (opset, ir_version)
    since = {"LayerNormalization": 17, "BitwiseXor": 18, "Gelu": 20, "RMSNormalization": 23}
    since["Attention"] = 23
    used = {node.op_type for node in written.graph.node} & since.keys()
    assert used == {op for op, first in since.items() if opset >= first}


def test_a_file_is_written_once_for_the_columns_with_its_settings(tmp_path_factory):
    traces, shared_files = [], SharedFiles(tmp_path_factory.mktemp("shared_files"), readers=2)
    program = program_of(lambda x: [traces.append(None) or x * 2], [floats(3)])
    counts = []
    for name, opset in (("onnx", 18), ("onnx", 17), ("onnx@openvino", 18)):
        converter = started(name, opset=opset)
        converter.shared_files = shared_files
        with loaded(converter, program, tmp_path_factory.mktemp("artifact")) as run:
            assert run([np.ones(3, np.float32)])[0][0] == 2
        counts.append(len(traces))
    assert counts == [1, 2, 2]
    assert len(list(shared_files.folder.rglob("*.onnx"))) == 1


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


def test_a_loop_of_no_steps_returns_a_start_that_its_body_never_reads(tmp_path):
    def model(x, count):
        step = lambda _, carry: (carry[0] * 2, carry[0])  # noqa: E731
        return list(jax.lax.fori_loop(0, count, step, (x, -x)))

    program = program_of(model, [floats(4), np.int32(2)], shapes=["b", None])
    with loaded(started("onnx@openvino"), program, tmp_path) as run:
        for count in (0, 2):
            assert_agrees(run, program, [floats(4), np.array(count, np.int32)])


def test_a_branch_may_read_an_output_in_openvino(tmp_path):
    def model(x):
        x = jnp.sin(x)
        return [x, jax.lax.cond(x[0, 0] > 0, lambda: x * 2, lambda: x[::-1])]

    program = program_of(model, [floats(5, 3)])
    with loaded(started("onnx@openvino"), program, tmp_path) as run:
        for sign in (1, -1):
            assert_agrees(run, program, [floats(5, 3) * sign])


def test_a_branch_of_symbolic_size_survives_growing_buffers_in_openvino(tmp_path):
    def model(kernel, x):
        x = jax.lax.cond(x[0, 0] > 0, lambda: x * 2, lambda: jnp.sin(x))
        return [jax.lax.conv(x.reshape(-1, 2, 2, 2), kernel, (1, 1), "SAME").reshape(-1, 32)]

    program = program_of(model, [floats(3, 8)], [floats(8, 2, 2, 2)], shapes=["b, _"])
    with loaded(started("onnx@openvino"), program, tmp_path) as run:
        for batch in (3, 40):
            assert_agrees(run, program, [floats(batch, 8, seed=batch)])


@pytest.mark.parametrize("name", ["onnx", "onnx@openvino"])
def test_scans_that_ignore_their_rows_or_carry_them_on_are_right(name, tmp_path):
    def model(rows):
        def scanned(step, carry):
            return jax.lax.scan(step, carry, rows)[1]

        return [
            scanned(lambda h, _: (jnp.tanh(h), h), rows[0]),
            scanned(lambda last, row: (row, row - last), rows[0]),
            scanned(lambda last, row: (row.reshape(2, 2), last * 2), rows[:2, :2]),
            scanned(lambda pair, row: ((pair[1], row), pair[0] * row), (rows[0], rows[1])),
            scanned(lambda seen, row: (jnp.vstack([seen[1:], row]), seen.sum(0)), rows[:3]),
            scanned(lambda h, row: (jnp.tanh(h + row), row), rows[0]),
        ]

    program = program_of(model, [floats(9, 4)])
    with loaded(started(name), program, tmp_path) as run:
        for seed in (1, 2):
            assert_agrees(run, program, [floats(9, 4, seed=seed)])
