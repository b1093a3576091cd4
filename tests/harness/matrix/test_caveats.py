"""Faults that the example's inputs and fresh weights hide, each beside a faithful conversion."""

import json

import pytest

from tests.harness.planted import HEADER
from tests.support import jaxcross, write

pytestmark = pytest.mark.quick

MODELS = """
from jax import lax

WRONG, ZEROS, TABLE = {}, np.zeros(4, np.float32), np.arange(500, dtype=np.float32)

def plant(name, right, wrong, inputs=(X,), weights=(), shapes=None):
    WRONG[name] = wrong
    build = lambda: jaxcross.ModelHarness(right, list(weights), list(inputs))
    jaxcross.example(name, polymorphic_shapes=shapes)(build)

@jaxcross.converter("faithful")
class Faithful(jaxcross.Converter):
    def convert(self, program, artifact_dir):
        self.name, self.fn = program.name, jax.jit(program.fn)

    def load(self, artifact_dir):
        return lambda inputs: jax.device_get(self.fn(*inputs))

@jaxcross.converter("faulty")
class Faulty(Faithful):
    def convert(self, program, artifact_dir):
        wrong, weights = WRONG[program.name.split("_[")[0]], list(map(jnp.asarray, program.weights))
        self.fn = lambda *inputs: jax.tree.leaves(wrong(weights, *inputs))

def rare(w, x):
    return lax.cond(x.sum() == 1234.5, jnp.sin, jnp.cos, x)

def on_zeros(act):
    return lambda w, x: jnp.sin(x) if x.any() else act()

def refuse():
    raise ValueError("needs a sign")

sine, scale = lambda w, x: jnp.sin(x), jax.new_ref(jnp.float32(2.5))
plant("ids", lambda w, i: w[0][i], lambda w, i: w[0][i % 256], [np.int32([1, 2, 3, 4])], [TABLE])
plant("mask", lambda w, x, m: jnp.where(m, x, 0), lambda w, x, m: x, [X, np.ones((2, 4), bool)])
plant("key", lambda w, k: jax.random.bits(k), lambda w, k: jax.random.bits(jax.random.key(0)),
      [jax.random.PRNGKey(0)])
plant("flag", lambda w, x, f: lax.cond(f, jnp.cos, jnp.sin, x), lambda w, x, f: jnp.sin(x),
      [X, np.False_])
plant("tile", sine, lambda w, x: jnp.sin(x).at[32:].set(0), shapes=[["(b, _)"]])
plant("ref", lambda w, x: x * scale[...], lambda w, x: x * 2)
plant("bias", lambda w, x: x + w[0], lambda w, x: x, weights=[ZEROS])
plant("gain", lambda w, x: x + w[0] * jnp.tanh(x), lambda w, x: x, weights=[ZEROS + 1e-6])
plant("clip", lambda w, x: jnp.clip(x, -20, 20), lambda w, x: x)
plant("sign", lambda w, x: abs(x), lambda w, x: x, [abs(X)])
plant("epsilon", lambda w, x: x / (abs(x) + 1e-8), lambda w, x: x / (abs(x) + 1e-7))
plant("ties", lambda w, x: jnp.argsort(x), lambda w, x: jnp.argsort(-x)[:, ::-1])
plant("halves", lambda w, x: jnp.round(x), lambda w, x: jnp.floor(x + 0.5))
plant("overflow", lambda w, x: jax.nn.softmax(x),
      lambda w, x: jnp.exp(x) / jnp.exp(x).sum(1)[:, None])
plant("raises", sine, on_zeros(refuse))
plant("crashes", sine, on_zeros(os.abort))
plant("branch", rare, rare)

def frail(w, x):
    return jax.pure_callback(lambda x: x if np.any(x) else os.abort(), x, x)

plant("frail", frail, frail)

def opaque(w, i):
    return jax.pure_callback(np.negative, i, i)

plant("opaque", opaque, opaque, [np.int32([1, 2, 3])])
plant("batched", lambda w, x, i: jax.vmap(lambda row, j: row[j])(x, i),
      lambda w, x, i: x[:, 1], [X, np.int32([1, 1])])

@jaxcross.converter("forgetful")
class Forgetful(Faithful):
    def convert(self, program, artifact_dir):
        traced = jax.make_jaxpr(program.fn)(*program.input_specs)
        constants = [c * 0 if c.shape == (4,) else c for c in traced.consts]
        self.fn = lambda *inputs: jax.core.eval_jaxpr(traced.jaxpr, constants, *inputs)

closed = lambda w, x: x + ZEROS
plant("closed", closed, closed, shapes=[["(b, _)"]])
nan = lambda w, x: [jnp.sin(x), x * np.nan]
plant("nan", nan, nan)
"""
MISMATCHES = ["ids", "mask", "key", "flag", "tile_[(b _)]", "ref", "batched"]
CAVEATS = {
    "bias": ("weights", "With generic values for 1 weight"),
    "gain": ("weights", "With generic values for 1 weight"),
    "clip": ("probe", "times larger"),
    "sign": ("probe", "(mixed signs), output differs"),
    "epsilon": ("probe", "times smaller"),
    "ties": ("probe", "must be equal"),
    "halves": ("probe", "(ties and halves)"),
    "overflow": ("probe", "NaN and infinity"),
    "raises": ("probe", "(all zeros): ValueError: needs a sign"),
    "crashes": ("probe", "SIGABRT"),
    "opaque": ("unchecked", "No values but the example's were tried for inputs[0]"),
    "nan": ("unchecked", "JAX gives only NaN"),
    "branch": ("branch", "No trial ran the true branch of the cond at models.py:"),
}
FLAGS = ["--harness_file=models.py", "--converters=faulty,faithful", "--cache_dir=cache"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("caveats")
    write(folder / "models.py", HEADER, MODELS)
    return jaxcross(*FLAGS, "--jobs=1", "--nowrite_markdown", cwd=folder)


@pytest.mark.parametrize("row", MISMATCHES)
def test_a_difference_on_valid_inputs_is_a_mismatch(run, row):
    assert run.statuses[row, "faulty"] == "mismatch"


@pytest.mark.parametrize("row", CAVEATS)
def test_a_difference_beyond_them_is_a_caveat(run, row):
    cell, (kind, words) = run.cells[row, "faulty"], CAVEATS[row]
    assert cell["status"] == "pass"
    assert [caveat["kind"] for caveat in cell["caveats"]] == [kind]
    assert words in cell["caveats"][0]["message"]


def test_a_faithful_converter_passes_clean_wherever_all_the_model_ran(run):
    cells = {row: cell for (row, column), cell in run.cells.items() if column == "faithful"}
    assert {cell["status"] for cell in cells.values()} == {"pass"}
    assert sorted(row for row, cell in cells.items() if cell.get("caveats")) == [
        "branch",
        "frail",
        "nan",
        "opaque",
    ]


def test_a_model_is_not_blamed_for_crashing_jax_on_a_probe(run):
    (caveat,) = run.cells["frail", "faithful"]["caveats"]
    assert caveat["kind"] == "unchecked"
    assert "No probe and no generic weights were tried" in caveat["message"]
    assert "SIGABRT" in caveat["message"]


def test_caveats_and_trials_come_back_from_the_cache(run):
    flags = [*FLAGS, "--examples=bias,mask,nan", "--output_dir=again", "--nowrite_markdown"]
    again = jaxcross(*flags, "--fail_on_caveat", cwd=run.cwd)
    assert again.returncode == 1
    results = json.loads((run.cwd / "again/results.json").read_text())
    assert all(cell["cached"] for cell in results["cells"])
    for cell in results["cells"]:
        assert cell.get("caveats") == run.cells[cell["example"], cell["converter"]].get("caveats")
    trials = {row["name"]: row["trials"] for row in run.results["examples"]}
    assert all(row["trials"] == trials[row["name"]] for row in results["examples"])


def test_an_array_that_apply_closes_over_gets_generic_values(run):
    flags = [
        "--harness_file=../models.py",
        "--examples=closed*",
        "--converters=forgetful",
        "--nocache",
    ]
    (cwd := run.cwd / "closed").mkdir()
    cells = jaxcross(*flags, "--jobs=1", "--nowrite_markdown", cwd=cwd).cells.values()
    assert [[caveat["kind"] for caveat in cell["caveats"]] for cell in cells] == [["weights"]] * 2
    assert all("a closed-over float32[4]" in cell["caveats"][0]["message"] for cell in cells)


def test_explain_follows_a_caveat_to_its_op(run):
    flags = ["--harness_file=models.py", "--examples=clip", "--converters=faulty"]
    done = jaxcross("explain", *flags, cwd=run.cwd)
    assert "times larger" in done.stdout
