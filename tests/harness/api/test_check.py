import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest

import jaxcross
from jaxcross.harness.api.checked import Checked
from tests.reports.samples import doubted, run_of
from tests.support import write

HARNESS = jaxcross.ModelHarness(lambda _, x: jnp.tanh(x), None, [np.ones((2, 3))])

SCRIPT = """
import equinox as eqx, flax, flax.linen as nn, jax, numpy as np
import jaxcross
from flax import nnx

@flax.struct.dataclass
class Batch:
    x: jax.Array
    power: int = flax.struct.field(pytree_node=False, default=2)

class Linen(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(3)(x)

class Nnx(nnx.Module):
    def __init__(self):
        self.linear = nnx.Linear(3, 3, rngs=nnx.Rngs(0))

    def __call__(self, x):
        return self.linear(x)

class Eqx(eqx.Module):
    scale: jax.Array

    def __call__(self, x):
        return x * self.scale

x = np.ones((2, 3), np.float32)
parts = [
    jaxcross.ModelHarness.from_linen(Linen(), Linen().init(jax.random.key(0), x), [x]),
    jaxcross.ModelHarness.from_nnx(Nnx(), [x]),
    jaxcross.ModelHarness.from_equinox(Eqx(jax.numpy.arange(3.0)), [x]),
]

def apply(variables, batch):
    return Batch(sum(p.apply(v, batch.x**batch.power) for p, v in zip(parts, variables)))

harness = jaxcross.ModelHarness(apply, [part.variables for part in parts], [Batch(x)])
print(jaxcross.assert_converts(harness, "stablehlo", jobs=1))
"""


class Aborts(jaxcross.Converter):
    def convert(self, program, artifact_dir):
        import os

        os.abort()


@pytest.mark.quick
def test_a_model_defined_in_a_script_is_checked(tmp_path):
    script = write(tmp_path / "script.py", SCRIPT)
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert "1 pass" in done.stdout, done.stderr
    assert list(tmp_path.iterdir()) == [script]


def test_results_are_isolated_and_show_as_a_table(tmp_path):
    results = jaxcross.check(
        HARNESS,
        ["stablehlo", Aborts],
        name="<b>",
        polymorphic_shapes=[["(b, _)"]],
        jobs=1,
        output_dir=tmp_path,
    )
    frame = results.to_dataframe()
    assert frame["example"].tolist() == ["<b>"] * 2 + ["<b>_[(b _)]"] * 2
    assert frame["status"].tolist() == [cell.status for cell in results] == ["pass", "crash"] * 2
    assert "<td>&lt;b&gt;</td>" in results._repr_html_()
    assert "Abort" in (tmp_path / results.failures[0].log).read_text()


def test_assert_converts_names_each_failure():
    with pytest.raises(AssertionError, match=r"1 of 1 cells failed.\s+model with Aborts: crash"):
        jaxcross.assert_converts(lambda: HARNESS, [Aborts], jobs=1)


def test_assert_converts_refuses_a_caveat_on_request_and_no_cells_always(monkeypatch):
    def check_gives(*cells):
        results = Checked(**vars(run_of(*cells)))
        monkeypatch.setattr("jaxcross.harness.api.check.check", lambda *_: results)

    check_gives(doubted())
    assert jaxcross.assert_converts(HARNESS).with_caveats
    with pytest.raises(AssertionError, match=r"with a caveat\s+probe: It differs on zeros"):
        jaxcross.assert_converts(HARNESS, fail_on_caveat=True)
    check_gives()
    with pytest.raises(AssertionError, match="no cells"):
        jaxcross.assert_converts(HARNESS)


def test_wrong_use_is_an_error_and_no_result():
    with pytest.raises(jaxcross.UsageError, match="Did you mean 'stablehlo'"):
        jaxcross.check(HARNESS, "stablehl")
    with pytest.raises(jaxcross.UsageError, match="Two converters are named 'Aborts'"):
        jaxcross.check(HARNESS, [Aborts, type("Aborts", (Aborts,), {})])
    with pytest.raises(jaxcross.UsageError, match="not dict"):
        jaxcross.check({})
