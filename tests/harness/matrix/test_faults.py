"""One run in which a converter has a different planted fault for each row."""

import pytest

from tests.harness.planted import HEADER
from tests.support import jaxcross, write

FAULTS = """
def hog():
    held = []
    while True:
        held.append(np.ones(1 << 23))

def refuse():
    raise NotImplementedError("no such op")

def segfault():
    os.write(2, b"last words\\n")
    signal.raise_signal(signal.SIGSEGV)

ON_CONVERT = {
    "refuses": refuse, "segfault": segfault, "exit": lambda: os._exit(0), "hog": hog,
    "sys_exit": lambda: sys.exit(0), "chatty": lambda: os.write(1, b"CHATTER\\n"),
}
ON_RUN = {
    "values": lambda ys, xs: [ys[0], ys[1] * np.float32(1.002)],
    "order": lambda ys, xs: ys[::-1],
    "shape": lambda ys, xs: [y[None] for y in ys],
    "dtype": lambda ys, xs: [y.astype(np.float64) for y in ys],
    "count": lambda ys, xs: ys[:1],
    "bare": lambda ys, xs: np.stack(ys),
    "memorised": lambda ys, xs: [np.asarray(y) for y in layer(W, X).values()],
    "size_[(b _)]": lambda ys, xs: [y * np.float32(len(y) / 2) for y in ys],
    "fails": lambda ys, xs: refuse(),
    "hang": lambda ys, xs: time.sleep(1000),
    "scribbles": lambda ys, xs: xs[0].fill(0) or ys,
    "rounding": lambda ys, xs: [xs[0]],
    "strict": lambda ys, xs: [xs[0]],
    "not_rounding": lambda ys, xs: [xs[0] + np.float32(0.02)],
    "epsilon": lambda ys, xs: [ys[0] * np.float32(1.002)],
    "random": lambda ys, xs: [ys[0] + np.float32(1e-3)],
}

@jaxcross.converter("faulty")
class Faulty(Exported):
    def convert(self, program, artifact_dir):
        ON_CONVERT.get(program.name, int)()
        super().convert(program, artifact_dir)

    def alter(self, outputs, inputs):
        return ON_RUN.get(self.name, lambda ys, xs: ys)(outputs, inputs)

def cancels(w, x):
    big = 3e4 + w[0]
    return jax.lax.optimization_barrier(x + big) - big

add("honest", shapes=[["(b, _)"]])
add("size", shapes=[["(b, _)"]])
add("rounding", cancels)
add("not_rounding", cancels)
add("strict", cancels, rtol=1e-5, atol=1e-5)
add("random", lambda w, x: x + 0.01 * jax.random.normal(jax.random.key(0), x.shape))
add("impure", lambda w, x: x + np.random.default_rng().normal())
add("epsilon", lambda w, x: x * 1e-5 / (abs(x * 1e-5).max() + jnp.finfo(x.dtype).eps))
add("weak_scalar", lambda w, x, s: jax.lax.add(x, x * s), inputs=[X.astype(jnp.bfloat16), 0.5])

PER_PROCESS, STATE = np.random.default_rng().normal(), {}

def reads_globals(w, x):
    return x * STATE.get("scale", 1) + STATE.get("noise", 0) * PER_PROCESS

def builder(**state):
    def build():
        STATE.update(state)
        return jaxcross.ModelHarness(reads_globals, W, [X])
    return build

jaxcross.example("sets_a_global")(builder(scale=3, noise=0))
jaxcross.example("unseeded_global")(builder(noise=1))

@jaxcross.example("sets_x64")
def sets_x64():
    jax.config.update("jax_enable_x64", True)
    return jaxcross.ModelHarness(layer, W.astype(np.float64), [X.astype(np.float64)])

add("constant", lambda w, x: w)
add("one_size", lambda w, x: x.reshape(8), shapes=[["(b, _)"]])
add("untraceable", lambda w, x: x if x[0, 0] > 0 else w)
jaxcross.example("unbuildable")(lambda: 1 / 0)
jaxcross.example("dies_building")(os.abort)

@jaxcross.example("unpicklable")
def unpicklable():
    stream, weights = open(os.devnull, "w"), np.random.default_rng().normal(size=4)
    return jaxcross.ModelHarness(lambda w, x: stream and w * x, weights, [X])

for name in [*ON_CONVERT, *list(ON_RUN)[:7], "fails", "hang", "scribbles"]:
    add(name)
"""
EXPECTED = {
    "honest": ("pass", ""),
    "honest_[(b _)]": ("pass", ""),
    "chatty": ("pass", ""),
    "scribbles": ("pass", ""),
    "unpicklable": ("pass", ""),
    "constant": ("pass", ""),
    "size": ("pass", ""),
    "weak_scalar": ("pass", ""),
    "sets_a_global": ("pass", ""),
    "sets_x64": ("pass", ""),
    "unseeded_global": ("model_error", "does not agree with itself"),
    "epsilon": ("mismatch", "differs"),
    "rounding": ("pass", ""),
    "size_[(b _)]": ("mismatch", "It agrees in trial 1 (b=2"),
    "not_rounding": ("mismatch", "would pass with"),
    "strict": ("mismatch", "rtol=1e-05, atol=1e-05"),
    "random": ("mismatch", "differs"),
    "values": ("mismatch", "output['second'] differs in"),
    "order": ("mismatch", "out of order"),
    "shape": ("mismatch", "has shape (1, 2, 4)"),
    "dtype": ("mismatch", "has dtype float64"),
    "count": ("mismatch", "gives 1 outputs"),
    "bare": ("mismatch", "not a list of arrays"),
    "memorised": ("mismatch", "It agrees in trial 1 (the example's inputs)."),
    "refuses": ("convert_error", "NotImplementedError: no such op"),
    "fails": ("run_error", "In trial 1"),
    "segfault": ("crash", "SIGSEGV (Segmentation fault) while converting. Its log ends:\nlast w"),
    "exit": ("crash", "exited with code 0"),
    "sys_exit": ("crash", "exited with code 0"),
    "hog": ("crash", "Out of memory"),
    "hang": ("timeout", "time limit of 12 s while running trial 1"),
    "impure": ("model_error", "does not agree with itself"),
    "one_size": ("pass", ""),
    "one_size_[(b _)]": ("model_error", "This was in trial 2 (b=1)"),
    "untraceable": ("model_error", "could not trace"),
    "unbuildable": ("model_error", "ZeroDivisionError: division by zero\nRaised at models.py:"),
    "dies_building": ("model_error", "SIGABRT"),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    write(folder / "models.py", HEADER, FAULTS)
    flags = ["--converters=faulty", "--timeout=12", "--memory_limit=1G", "--jobs=2", "--nocache"]
    return jaxcross("--harness_file=models.py", "--nowrite_markdown", *flags, cwd=folder)


@pytest.mark.parametrize("row", EXPECTED)
def test_each_planted_fault_gets_its_verdict(run, row):
    cell, (status, words) = run.cells[row, "faulty"], EXPECTED[row]
    assert cell["status"] == status, cell["message"]
    assert words in cell["message"]


def test_failing_cells_alone_are_no_error(run):
    assert run.returncode == 0
    assert len(run.results["cells"]) == len(EXPECTED)


def test_notes_say_how_far_a_verdict_can_be_trusted(run):
    assert "roundings are disturbed" in run.cells["rounding", "faulty"]["notes"][0]
    assert "Weak check" in run.cells["constant", "faulty"]["notes"][0]
    assert not run.cells["honest", "faulty"].get("notes")


def test_chatter_goes_to_the_cells_log_and_not_the_terminal(run):
    assert "CHATTER" not in run.stdout + run.stderr
    assert "CHATTER" in (run.output_dir / run.cells["chatty", "faulty"]["log"]).read_text()
    assert "Traceback" in (run.output_dir / run.cells["refuses", "faulty"]["log"]).read_text()
