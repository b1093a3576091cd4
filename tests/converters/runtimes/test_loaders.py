"""One file opens each runtime, in the worker and in a process of its own."""

import ast
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcross.converters import loaders
from jaxcross.converters.loaders import litert, onnxruntime
from jaxcross.converters.loaders.session import Loader, Settings
from jaxcross.converters.runtimes.hosts.environment import installed_pythons
from jaxcross.converters.runtimes.hosts.remote import RemoteHost, python_server
from jaxcross.converters.runtimes.hosts.worker import InWorker
from jaxcross.converters.runtimes.remote.server import warm
from jaxcross.converters.stateful import StatefulProgram
from tests.converters.programs import assert_agrees, floats, program_of, started

FOLDER = Path(loaders.__file__).parent
RUNTIMES = {
    "genai": "onnxruntime_genai",
    "litert": "ai_edge_litert",
    "litert_gpu": "ai_edge_litert",
    "litert_micro": "tflite_micro",
    "stablehlo": "jax",
}
OPENS_A_RUNTIME = re.compile(
    r"InferenceSession\(|\.Interpreter\(|CompiledModel\.|compile_model\(|saved_model\.load\("
    r"|load_vm_module\(|export\.deserialize\(bytearray"
)


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*.py")), ids=lambda file: file.name)
def test_a_loader_needs_only_python_3_9_numpy_and_its_runtime(file):
    nodes = list(ast.walk(ast.parse(file.read_text(), feature_version=(3, 9))))
    imported = [
        node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level
    ]
    imported += [each.name for node in nodes if isinstance(node, ast.Import) for each in node.names]
    allowed = {"numpy", "ml_dtypes", RUNTIMES.get(file.stem, file.stem), *sys.stdlib_module_names}
    assert {name.partition(".")[0] for name in imported} <= allowed
    assert "strict" not in [node.arg for node in nodes if isinstance(node, ast.keyword)]


def test_python_3_9_imports_every_loader_and_the_script_for_ssh():
    if not (python := installed_pythons().get("3.9")):
        pytest.skip("There is no Python 3.9 here.")
    modules = ", ".join(f"loaders.{file.stem}" for file in FOLDER.glob("*.py"))
    script = f"import runpy, {modules}; runpy.run_path('runtimes/remote/ssh_bootstrap.py')"
    subprocess.run([python, "-sBc", script], cwd=FOLDER.parent, check=True)


def test_nothing_else_opens_a_runtime():
    root = FOLDER.resolve().parents[1]
    sources = [*root.glob("converters/**/*.py"), *root.glob("harness/**/*.py")]
    sources += root.glob("templates/package/**/*.py.jinja")
    openers = {file for file in sources if OPENS_A_RUNTIME.search(file.read_text())}
    assert {file.parent for file in openers} == {FOLDER.resolve()}
    assert len(openers) == 7


@dataclass(frozen=True)
class InThisPython(RemoteHost):
    """Serves a loader as a side environment does, with no install."""

    loader: Loader

    def server(self):
        return warm(self, lambda: python_server("It", sys.executable, os.environ, self.loader))

    def for_package(self, folder, settings):
        raise NotImplementedError


HOSTS = pytest.mark.parametrize("host", [InWorker, InThisPython])
LOADERS = pytest.mark.parametrize(("column", "loader"), [("onnx", onnxruntime), ("litert", litert)])


@HOSTS
@LOADERS
def test_a_plain_model_keeps_its_order_and_its_carried_dtypes(column, loader, host, tmp_path):
    def fn(*xs):  # Past ten tensors, their names sort in another order.
        return [x + x for x in xs]

    inputs = [floats(2).astype(jnp.bfloat16), *(floats(3, seed=seed) for seed in range(11))]
    program = program_of(fn, inputs)
    started(column).convert(program, tmp_path)
    assert (tmp_path / "dtypes.json").exists()
    session = host(loader).open(tmp_path, Settings(threads=1))
    assert_agrees(session, program, inputs)
    assert session.get_state() == []
    session.close()


@HOSTS
@LOADERS
def test_a_session_carries_sets_and_resets_its_state(column, loader, host, tmp_path):
    def step(x, total, rows):
        return [rows.sum(), total + 1, jax.lax.dynamic_update_slice(rows, x, (total.astype(int),))]

    x, state = np.float32([5]), [np.array(0, jnp.bfloat16), np.ones(4, np.float32)]
    program = StatefulProgram("test", {"step": program_of(step, [x, *state])}, state, ["a", "b"])
    started(column).convert_stateful(program, tmp_path)
    session = host(loader).open(tmp_path, Settings(threads=1))
    assert [session.call("step", [x])[0] for _ in range(3)] == [4, 8, 12]
    total, rows = session.get_state()
    assert (total, total.dtype, rows.tolist()) == (3, jnp.bfloat16, [5, 5, 5, 1])
    session.set_state([state[0], rows * 2])
    assert session.call("step", [x]) == [32]
    session.reset()
    assert session.call("step", [x]) == [4]
    session.close()
