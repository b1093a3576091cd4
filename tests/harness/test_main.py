import ast
import re
import subprocess
import sys

import pytest

from jaxcross.harness import main
from jaxcross.harness.cli import run
from jaxcross.harness.cli.arguments import parse
from jaxcross.harness.cli.commands import COMMANDS
from tests.support import ROOT, jaxcross, write

HEAVY = {"jax", "numpy", "tensorflow", "pandas", "matplotlib", "pydantic", "onnxruntime"}


@pytest.mark.parametrize("words", [["list"], ["--help"], *([name, "--help"] for name in COMMANDS)])
def test_help_and_list_import_nothing_heavy(words):
    command = [sys.executable, "-X", "importtime", "-m", "jaxcross", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not HEAVY & set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert ("--fail_fast" in done.stdout) == (words[0] in ("--help", "run", "explain"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["lst"], "Did you mean list?"),
        (["--example=flax/cnn"], "Did you mean --examples?"),
        (["--converters=jax2tf_xl"], "Did you mean 'jax2tf_xla'?"),
        (["--examples=flax/cnn_[(b", "...)]"], "There is no command"),
        (["run", "flax/cnn"], "takes flags only"),
        (["list", "--timeout=3"], "has no flag --timeout"),
        (["--jobs=0"], "--jobs"),
        (["--timeout=nan"], "above 0"),
        (["--shard=0/2"], "I from 1"),
        (["--memory_limit=lots"], "512M or 4G"),
        (["--converter_option=tfjs.backend=gpu"], "choose from"),
        (["--converter_option=tfjs.speed=1"], "It has: backend"),
        (["--converter_option=opset"], "NAME.KEY=VALUE"),
        (["--checkpoint=somewhere"], "belongs to one example"),
        (["--checkpoint_step=3"], "need --checkpoint"),
    ],
)
def test_wrong_use_exits_2_with_the_remedy(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main.main(words) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_fault_in_jaxcross_exits_3(monkeypatch, capsys):
    monkeypatch.setattr(run, "main", lambda _: 1 / 0)
    assert main.main([]) == 3
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_under_bazel_paths_start_where_the_user_stands(tmp_path, monkeypatch, capsys):
    write(tmp_path / "step_3.npz", "")
    monkeypatch.setenv("BUILD_WORKING_DIRECTORY", str(tmp_path))
    assert main.main(["--examples=flax/cnn", "list", "--checkpoint=step_3.npz"]) == 0
    assert "step_3.npz" in capsys.readouterr().out


def test_bazels_flags_have_aliases_and_the_programs_defaults():
    tables = re.findall(r"_FLAGS = (\{.*?\})", (ROOT / "harness/BUILD").read_text(), re.DOTALL)
    defaults = {name: value for table in tables for name, value in ast.literal_eval(table).items()}
    assert set(re.findall(r"flag_alias=(\w+)", (ROOT / ".bazelrc").read_text())) == set(defaults)
    values = parse("run", run.define_flags, []).flags
    for name, default in defaults.items():
        assert (values[name].default or None) == (default or None), name


LATER_JAX = """
import jax, jaxcross
from jax._src.export import shape_poly

del shape_poly.solve_dim_vars
jax.__version__ = "99.0"
jaxcross.example("unused")(lambda: None)
"""


@pytest.mark.slow
def test_doctor_tells_working_missing_and_broken_back_ends_apart(tmp_path):
    write(tmp_path / "site/openvino.py", "raise OSError('libtbb is missing')")
    write(tmp_path / "later_jax.py", LATER_JAX)
    env = {"PYTHONPATH": f"{tmp_path / 'site'}:{ROOT}", "PATH": ""}
    done = jaxcross("doctor", "--harness_file=later_jax.py", cwd=tmp_path, env=env)
    assert "JAX 99.0 is newer than any" in done.stdout
    assert "cannot lower or explain a row with symbolic sizes" in done.stdout
    assert re.search(r"jax2tf_xla +ok +jax [\d.]+, tensorflow [\d.]+", done.stdout)
    assert re.search(r"tfjs +missing .*Install Node", done.stdout)
    assert re.search(r"onnx@openvino +broken .*libtbb is missing", done.stdout)
    assert re.search(r"Execution providers.*CPUExecutionProvider", done.stdout)
    assert re.search(r"ssh.*apt install openssh-client", done.stdout)
    assert "@2.7.0" not in done.stdout
