"""Every verdict repeats a trial on several threads."""

import os

import pytest

from tests.harness.planted import HEADER
from tests.support import jaxcross, write

pytestmark = pytest.mark.quick

MODELS = """
from onnx import TensorProto, helper, numpy_helper
from jaxcross.converters.loaders import onnxruntime
from jaxcross.converters.loaders.session import Settings

def sums(name, rows, shapes=None):
    inputs = [np.abs(np.resize(X, (rows, 32))), np.arange(rows, dtype=np.int32) % 4]
    add(name, lambda w, x, ids: jax.ops.segment_sum(x, ids, 4), shapes, inputs)

sums("race/large", 30_000)
sums("race/small", 8, [["(n, _)", "(n,)"]])

@jaxcross.converter("scatter_nd")
class ScatterNd(jaxcross.Converter):
    '''ONNX Runtime's ScatterND races when it reduces and its indices repeat.'''

    def convert(self, program, artifact_dir):
        nodes = [
            helper.make_node("Cast", ["ids"], ["wide"], to=TensorProto.INT64),
            helper.make_node("Unsqueeze", ["wide", "axis"], ["rows"]),
            helper.make_node("ScatterND", ["zeros", "rows", "x"], ["y"], reduction="add"),
        ]
        tensor, known = helper.make_tensor_value_info, numpy_helper.from_array
        inputs = [tensor("x", TensorProto.FLOAT, ["n", 32])]
        inputs.append(tensor("ids", TensorProto.INT32, ["n"]))
        constants = [known(np.int64([1]), "axis"), known(np.zeros((4, 32), np.float32), "zeros")]
        outputs = [tensor("y", TensorProto.FLOAT, [4, 32])]
        graph = helper.make_graph(nodes, "sums", inputs, outputs, constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
        (artifact_dir / "model.onnx").write_bytes(model.SerializeToString())

    def load(self, artifact_dir):
        return onnxruntime.load(artifact_dir, Settings(self.threads))

def scenario(model, rng):  # Without one, the lossy column would get a long run.
    for _ in range(4):
        model.step(rng.normal(size=X.shape))

def both_kinds(name, fn=lambda w, x: jnp.tanh(x @ w)):
    step = jaxcross.EntryPoint(lambda w, total, x: (total + x.sum(), fn(w, x)), [X])
    add(f"plain/{name}", fn)
    jaxcross.example(f"state/{name}")(
        lambda: jaxcross.StatefulHarness(W, np.float32(0), {"step": step}, scenario)
    )

for name in ("always", "seldom", "raises", "once"):
    both_kinds(name)
both_kinds("rounding", lambda w, x: jax.lax.optimization_barrier(x + 3e4) - 3e4)

@jaxcross.converter("threaded")
class Threaded(jaxcross.Converter):
    calls = 0

    def convert(self, program, artifact_dir):
        self.name, self.fn = program.name, jax.jit(program.fn)

    def load(self, artifact_dir):
        if "once" in self.name and self.calls:
            raise OSError("it loads only once")
        return lambda inputs: self.alter(jax.device_get(self.fn(*inputs)), inputs)

    def alter(self, outputs, inputs):
        self.calls += 1
        if self.threads == 1 or ("seldom" in self.name and self.calls % 2):
            return outputs
        if "raises" in self.name:
            raise RuntimeError("no second thread")
        return [inputs[0] if "rounding" in self.name else outputs[0] * 1.5, *outputs[1:]]

@jaxcross.converter("lossy")
class Lossy(Threaded):
    min_snr_db = 20.0
"""
KINDS = ("plain", "state")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("threads") / "models.py", HEADER, MODELS).parent


def run_in(folder, name, *flags):
    (cwd := folder / name).mkdir()
    shared = [f"--harness_file={folder / 'models.py'}", "--nocache", "--nowrite_markdown"]
    return jaxcross(*shared, "--jobs=1", "--trials=1", *flags, cwd=cwd)


@pytest.fixture(scope="module")
def planted(folder):
    return run_in(folder, "planted", "--examples=plain/*,state/*", "--converters=threaded,lossy")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("column", ["threaded", "lossy"])
def test_a_file_that_is_wrong_only_on_several_threads_gets_a_no(planted, kind, column):
    for name in ("always", "seldom"):
        cell = planted.cells[f"{kind}/{name}", column]
        assert cell["status"] == "mismatch"
        assert cell["message"].startswith("Run on 4 threads, the file went wrong in ")
    cell = planted.cells[f"{kind}/raises", column]
    assert cell["status"] == "run_error"
    assert "on 4 threads: RuntimeError: no second thread" in cell["message"]


@pytest.mark.parametrize("kind", KINDS)
def test_other_threads_may_round_in_another_way(planted, kind):
    cell = planted.cells[f"{kind}/rounding", "threaded"]
    assert (cell["status"], cell["caveats"]) == ("pass", [])


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_cannot_be_loaded_again_gets_a_caveat(planted, kind):
    (caveat,) = planted.cells[f"{kind}/once", "threaded"]["caveats"]
    assert caveat["kind"] == "unchecked"
    assert "it loads only once" in caveat["message"]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="It pins the command.")
def test_a_real_race_is_found_even_on_one_core(folder):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        run = run_in(folder, "race", "--examples=race/*", "--converters=scatter_nd")
    finally:
        os.sched_setaffinity(0, cores)
    for row in ("race/large", "race/small_[(n _) (n)]"):
        cell = run.cells[row, "scatter_nd"]
        assert cell["status"] == "mismatch"
        assert "on 4 threads" in cell["message"]
