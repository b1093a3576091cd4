"""The note on a file that is slow, or that copies its state."""

import pytest

from jaxcross.harness.tasks import speed
from tests.harness.matrix.direct import HEADER
from tests.reports.samples import Page
from tests.support import jaxcross, write

CACHES = """
def masked(_, state, at, row):
    cache = jnp.where(jnp.arange(1024)[:, None] == at, row, state)  # The line that copies.
    return cache, cache[0]

def updated(_, state, at, row):
    cache = jax.lax.dynamic_update_slice(state, row[None], (at, 0))
    return cache, cache[0]

for write in (masked, updated):
    entries = {"step": jaxcross.EntryPoint(write, [np.int32(0), np.ones(512, np.float32)])}
    jaxcross.example(write.__name__)(lambda entries=entries: jaxcross.StatefulHarness(
        variables=W, state=np.zeros((1024, 512), np.float32), entries=entries,
        scenario=lambda model, rng: model.step(np.int32(0), rng.normal(size=512)),
    ))
"""
BURNING = """
add("tiny")

@jaxcross.converter("burning")
class Burning(Direct):
    def alter(self, outputs, inputs):
        end = time.process_time() + 0.025
        while time.process_time() < end:
            pass
        return outputs
"""


def run(folder, source, examples, converters):
    write(folder / "m.py", HEADER, source)
    flags = f"--examples={examples}", f"--converters={converters}", "--trials=2"
    return jaxcross("--harness_file=m.py", *flags, "--jobs=1", "--nocache", cwd=folder)


def test_a_cache_that_is_copied_gets_a_note_with_its_line(tmp_path):
    done = run(tmp_path, CACHES, "masked,updated", "onnx,litert")
    lines = enumerate((tmp_path / "m.py").read_text().splitlines(), 1)
    line = next(f"m.py:{number}" for number, text in lines if "that copies" in text)
    for (example, _), cell in done.cells.items():
        assert (cell["status"], cell["caveats"]) == ("pass", [])
        copied = sum(slow["copied_bytes"] for slow in cell["slow"])
        assert copied == (2**21 if example == "masked" else 0)
    for column in ("onnx", "litert"):
        note = done.cells["masked", column]["notes"][-1]
        assert "Every call of step copies 2.1 MB of the state" in note
        assert line in note
    assert "note (slow): masked with litert" in done.stdout
    page = Page((done.output_dir / "convert_models_results.md").read_text())
    assert page.rows("Example", "Converter", "Entry point")[0]["Source line"] == line


@pytest.mark.optimised
def test_a_slow_file_gets_a_note_and_keeps_its_verdict(tmp_path):
    done = run(tmp_path, BURNING, "tiny", "burning,onnx")
    slow, healthy = done.cells["tiny", "burning"], done.cells["tiny", "onnx"]
    assert (done.returncode, slow["status"], slow["caveats"]) == (0, "pass", [])
    assert "times slower than in JAX" in slow["notes"][0]
    assert healthy["notes"] == healthy["slow"] == []


@pytest.mark.parametrize(
    ("times", "found"), [([0.004], None), ([3, 0.004], None), ([0.02, 0.01, 0.03, 0.02], 0.01)]
)
def test_one_quick_call_clears_a_file_and_ends_the_timing(times, found, monkeypatch):
    left = iter(times)
    monkeypatch.setattr(speed, "_seconds", lambda *_: next(left))
    assert speed._seconds_over(0.005, None, None) == found
    assert not list(left)
