"""Measures how time and memory grow with the rows, the weights and the size of the report."""

import json
import tempfile
from pathlib import Path

from measure import JAXCROSS, measure, results_in

# Square layers of 4 MB each, or tiny ones.
HARNESS = """
import functools
import jax.numpy as jnp, numpy as np, jaxcross

def apply(weights, x):
    for weight in weights:
        x = jnp.tanh(x @ weight)
    return x

def build(seed):
    rng = np.random.default_rng(seed)
    draw = lambda *shape: rng.standard_normal(shape, np.float32) / {width}**0.5
    weights = [draw({width}, {width}) for _ in range({layers})]
    return jaxcross.ModelHarness(apply, weights, [draw(2, {width})])

for seed in range({models}):
    jaxcross.example(f"m{{seed}}", {variants})(functools.partial(build, seed))
"""
RUN = (*JAXCROSS, "--harness_file=models.py", "--nocache", "--fail_on_error")


def rows(folder: Path) -> None:
    for models in (30, 300):
        source = HARNESS.format(width=64, layers=4, models=models, variants=[])
        (folder / "models.py").write_text(source)
        cost = measure(*RUN, "--converters=jax2tf_xla,stablehlo", cwd=folder, memory=True)
        per_cell = cost.seconds / len(results_in(folder)["cells"])
        print(f"{models} rows: {per_cell:.3f} s a cell, {cost.peak_bytes / 1e9:.2f} GB in all")


def report(folder: Path) -> None:
    """Renders the last run's cells over and over, a third of them as failures."""
    results = results_in(folder)
    cell, results["examples"], results["converters"] = results["cells"][0], [], []
    failed = {"status": "convert_error", "accuracy": None}
    results["cells"] = [
        {**cell, "example": f"m{n // 10}", "converter": f"c{n % 10}", "log": None}
        | ({**failed, "message": f"No op {n % 97}."} if n % 3 == 0 else {})
        for n in range(10_000)
    ]
    (folder / "large.json").write_text(json.dumps(results))
    cost = measure(*JAXCROSS, "report", "large.json", "--output_dir=large", cwd=folder)
    print(f"A report of 10,000 cells: {cost.seconds:.1f} s")


def weights(folder: Path) -> None:
    peaks = []
    for layers in (1, 25, 250):
        source = HARNESS.format(width=1000, layers=layers, models=1, variants=[["(b, _)"]])
        (folder / "models.py").write_text(source)
        cost = measure(*RUN, "--converters=jax2tf_xla", cwd=folder, memory=True)
        peaks.append(cost.peak_bytes)
        copies = (peaks[-1] - peaks[0]) / (4e6 * max(layers - 1, 1))
        print(
            f"{4 * layers} MB of weights, two rows: {peaks[-1] / 1e9:.2f} GB in all, "
            f"which adds {copies:.1f} times the weights",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for part in (rows, report, weights):
            part(Path(name))
