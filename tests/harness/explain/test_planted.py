"""`jaxcross explain` on faults that are planted in a plugin converter."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import jaxcross, write

PLANTED = Path(__file__).with_name("planted.py")


def line(mark):
    lines = PLANTED.read_text().splitlines()
    [number] = [n for n, text in enumerate(lines, 1) if text.endswith(f"  # {mark}")]
    return f"{PLANTED}:{number}"


def explain(folder, examples, *flags, command="explain", converter="planted"):
    selection = (f"--harness_file={PLANTED}", f"--examples={examples}", f"--converters={converter}")
    done = jaxcross(command, *selection, "--jobs=1", *flags, cwd=folder)
    assert done.returncode == 0, done.stderr
    return done


def findings(done, example, converter="planted"):
    return done.cells[example, converter]["findings"]


def blamed(finding):
    return [(culprit["primitive"], culprit["source"]) for culprit in finding["culprits"]]


def data_of(done, finding):
    return np.load((done.output_dir / finding["repro"]).with_name("data.npz"))


def run_script(path):
    return subprocess.run([sys.executable, path], capture_output=True, text=True, cwd=path.anchor)


@pytest.fixture(scope="module")
def common(tmp_path_factory):
    examples = "wrong,two,loop,fusion,builds_up,sized*,real_weights,signature"
    return explain(tmp_path_factory.mktemp("common"), examples)


@pytest.fixture(scope="module")
def rare(tmp_path_factory):
    examples = "crash,nnx,loop_only,nested,patched,patched_api,patch_raises"
    return explain(tmp_path_factory.mktemp("rare"), examples)


def test_wrong_numbers_are_traced_to_the_line_and_the_module(common):
    [finding] = findings(common, "wrong")
    assert finding["culprits"] == [
        {
            "primitive": "tanh",
            "signature": "(float32[2,4]) -> float32[2,4]",
            "source": line("wrong"),
            "module": "Stack/Block_1",
        }
    ]
    assert f"tanh at {line('wrong')} in Stack/Block_1" in common.stdout
    assert f"Reproducer: jaxcross-report/{finding['repro']}" in common.stdout
    assert finding["repro"] in (common.output_dir / "convert_models_results.md").read_text()
    assert "Traced to a primitive and a line: 6 of 8 failing cells." in common.stdout


def test_a_reproducer_fails_in_a_process_of_its_own(common):
    ran = run_script(common.output_dir / findings(common, "wrong")[0]["repro"])
    assert ran.returncode == 1
    assert "An output differs from JAX's." in ran.stderr


def test_a_refusal_is_set_aside_and_the_fault_behind_it_found(common):
    refusal, hidden = findings(common, "two")
    assert blamed(refusal) == [("cumsum", line("refused"))]
    assert "axis=1" in refusal["culprits"][0]["signature"]
    assert blamed(hidden) == [("tanh", line("hidden"))]
    assert line("hidden again") in hidden["summary"]
    assert "lax.cumsum(x0, axis=1)" in (common.output_dir / refusal["repro"]).read_text()
    assert "lax.tanh(x0)" in (common.output_dir / hidden["repro"]).read_text()


@pytest.mark.slow
def test_a_crash(rare):
    [finding] = findings(rare, "crash")
    assert blamed(finding) == [("atan", line("crash"))]
    assert "The reproducer was run, and fails." in finding["summary"]


def test_the_search_goes_into_a_loop(common):
    [finding] = findings(common, "loop")
    assert blamed(finding) == [("tanh", line("loop"))]
    assert "It is in the body of scan" in finding["summary"]


def test_a_fusion_is_kept_whole(common):
    [finding] = findings(common, "fusion")
    assert blamed(finding) == [("expm1", line("fusion first")), ("log1p", line("fusion second"))]


def test_error_that_builds_up_blames_nothing_and_is_plotted(common):
    [finding] = findings(common, "builds_up")
    assert finding["culprits"] == []
    assert "the error builds up" in finding["summary"]
    errors = [error for layer, error in finding["layer_errors"] if layer.startswith("sqrt")]
    assert len(errors) == 8
    assert errors == sorted(errors)
    assert errors[0] < 1 < errors[-1]
    assert list(common.output_dir.rglob("layers-*.svg"))


def test_a_fault_at_one_size_keeps_the_symbol_and_the_size(common):
    assert not findings(common, "sized")
    [finding] = findings(common, "sized_[(b _)]")
    assert blamed(finding) == [("rev", line("sized"))]
    assert "float32[b,4]" in finding["culprits"][0]["signature"]
    assert "It passes when its dimensions are not symbolic." in finding["summary"]
    assert data_of(common, finding)["x0"].shape == (1, 4)


def test_real_values_stay_only_where_random_ones_pass(common):
    [kept] = findings(common, "real_weights")
    assert "The real weights and constants had to stay" in kept["summary"]
    assert 1.25 in data_of(common, kept)["w0"]
    [random] = findings(common, "wrong")
    assert "random" in random["summary"]
    assert not np.allclose(*data_of(common, random)["x0"], rtol=0.1)  # As the real rows are.


def test_a_refused_input_is_not_blamed_on_an_operation(common):
    [finding] = findings(common, "signature")
    assert finding["culprits"] == []
    assert "only returns the model's inputs (int8[2,4])" in finding["summary"]


@pytest.mark.parametrize("budget", ["0", "nan"])
def test_a_bad_budget_is_refused(tmp_path, budget):
    done = jaxcross("explain", f"--explain_budget={budget}", cwd=tmp_path)
    assert done.returncode == 2
    assert "--explain_budget" in done.stderr


@pytest.mark.slow
def test_a_hang_and_the_folder_that_bazel_gives(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_UNDECLARED_OUTPUTS_DIR", str(tmp_path / "jaxcross-report"))
    done = explain(tmp_path, "hang", "--timeout=4")
    [finding] = findings(done, "hang")
    assert f"Reproducer: {done.output_dir / finding['repro']}" in done.stdout
    assert blamed(finding) == [("asinh", line("hang"))]
    assert "does not finish in 4 s" in finding["summary"]


@pytest.mark.slow
def test_the_best_so_far_is_given_when_the_budget_ends(tmp_path):
    done = explain(tmp_path, "stalls", "--explain_budget=15")
    [finding] = findings(done, "stalls")
    assert "reached its --explain_budget of 15 s" in finding["summary"]
    assert "The smallest part so far that does not convert has 3 operations" in finding["summary"]
    assert "before the reproducer was run" in finding["summary"]
    assert "No rule for cummax" in run_script(done.output_dir / finding["repro"]).stderr


@pytest.mark.slow
def test_faults_that_show_only_inside_a_loop_or_nested_calls(rare):
    [looped], [nested] = findings(rare, "loop_only"), findings(rare, "nested")
    assert blamed(looped)[0] == ("sinh", line("loop only"))
    assert blamed(nested)[0] == ("cosh", line("nested"))
    assert [name for name, _ in blamed(looped)[1:] + blamed(nested)[1:]] == ["scan", "jit", "jit"]
    assert all("was run, and fails" in finding["summary"] for finding in (looped, nested))


@pytest.mark.slow
def test_an_nnx_module_has_its_path(rare):
    assert findings(rare, "nnx")[0]["culprits"][0]["module"] == "Net/gate"


@pytest.mark.slow
def test_a_patched_function_of_jax_is_found_by_calling_it_again(rare):
    [finding] = findings(rare, "patched_api")
    assert blamed(finding) == [("jax.numpy.square", line("patched api"))]
    assert "was run, and fails" in finding["summary"]
    assert "= jnp.square(x0)" in (rare.output_dir / finding["repro"]).read_text()


@pytest.mark.slow
def test_a_fault_in_a_converters_patches_is_not_claimed_for_the_replay(rare):
    [wrong], [raises] = findings(rare, "patched"), findings(rare, "patch_raises")
    assert blamed(wrong) == [("add", line("patched"))]
    assert blamed(raises) == [("mul", line("patch raises"))]
    for finding in (wrong, raises):
        assert "Replayed from its jaxpr, the model does not fail" in finding["summary"]
        assert finding["repro"] is None


@pytest.mark.slow
def test_a_cached_cell_of_a_lossy_converter(tmp_path):
    options = {"command": "run", "converter": "coarse"}
    cache = f"--cache_dir={tmp_path / 'cache'}"
    assert not findings(explain(tmp_path, "lossy", cache, **options), "lossy", "coarse")
    done = explain(tmp_path, "lossy", cache, "--explain", **options)
    assert done.cells["lossy", "coarse"]["cached"]
    [finding] = findings(done, "lossy", "coarse")
    assert blamed(finding) == [("sin", line("lossy"))]
    assert "below the floor of 30 dB" in finding["summary"]
    assert "was run, and fails" in finding["summary"]


@pytest.mark.slow
def test_an_official_route_gets_a_reproducer_without_jaxcross(tmp_path):
    model = """
        import jax, numpy as np, jaxcross

        def apply(_, x):
            return jax.pure_callback(np.sin, jax.typeof(x), x) + 1

        def solve(_, x):
            return jax.lax.linalg.cholesky(x @ x.T + np.eye(3, dtype="f4")) * 2

        for name, function in (("callback", apply), ("solve", solve)):
            inputs = [np.ones((3, 3), np.float32)]
            jaxcross.example(name)(lambda f=function: jaxcross.ModelHarness(f, None, inputs))
    """
    flags = (f"--harness_file={write(tmp_path / 'model.py', model)}", "--converters=iree")
    done = jaxcross("explain", *flags, "--jobs=1", cwd=tmp_path)
    [callback], [solve] = findings(done, "callback", "iree"), findings(done, "solve", "iree")
    assert blamed(callback) == [("pure_callback", "model.py:5")]
    assert "No reproducer could be written." in callback["summary"]
    assert blamed(solve) == [("cholesky", "model.py:8")]
    script = done.output_dir / solve["repro"]
    assert "jaxcross" not in script.read_text()
    assert f"numpy {np.__version__}" in " ".join(script.read_text().replace("#", "").split())
    assert "failed to legalize" in run_script(script).stderr
