"""Measures the flax/* matrix against the plain method, and its reruns. Needs a quiet machine."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from measure import JAXCROSS, Measured, measure, results_in

PLAIN = Path(__file__).with_name("plain_method.py").resolve()

# The zoo as a user's file. Under the prefix `init/`, weights come from Flax's own `init`.
HARNESS = """
import dataclasses, functools
import jax, jaxcross
from jaxcross.harness.zoo import linen, weights

def with_init(module, inputs, gain=None, **options):
    variables = module.init(jax.random.key(0), *inputs)
    return jaxcross.ModelHarness(module.apply, variables, inputs, **options)

def build(example):
    harness = example.build()
    if example.name != {edited!r}:
        return harness
    variables = jax.tree.map(lambda weight: weight * 1.01, harness.variables)
    return dataclasses.replace(harness, variables=variables)

if {prefix!r} == "init/":
    weights.with_random_weights = with_init
for example in linen.EXAMPLES:
    name = example.name.replace("flax/", {prefix!r})
    jaxcross.example(name, example.polymorphic_shapes)(functools.partial(build, example))
"""


def show(what: str, cost: Measured, remark: str = "") -> None:
    print(f"| {what} | {cost.seconds:.1f} s | {cost.busy:.0%} | {remark} |", flush=True)


def compare(prefix: str, converters: str | None, folder: Path) -> None:
    harness = folder / "models.py"
    harness.write_text(HARNESS.format(prefix=prefix, edited=None))
    command = [*JAXCROSS, "--harness_file=models.py", "--cache_dir=cache"]
    command += [f"--converters={converters}"] if converters else []
    cold = measure(*command, cwd=folder)
    results = results_in(folder)
    peak = results["run"]["peak_worker_bytes"] / 1e9
    show(f"{prefix} cold", cold, f"{len(results['cells'])} cells, {peak:.1f} GB a worker at most")
    converting = sum(cell["convert_seconds"] or 0 for cell in results["cells"])
    cells_time = sum(cell["seconds"] or 0 for cell in results["cells"])
    jobs = results["run"]["jobs"]
    for what, seconds in (("converting", converting), ("converting and running", cells_time)):
        share = f"{seconds / jobs / cold.seconds:.0%} of cold"
        print(f"| {prefix} {what}, over {jobs} cores | {seconds / jobs:.1f} s | | {share} |")

    # A crash would end the plain method's only process, so it is spared those cells.
    cells = [cell for cell in results["cells"] if cell["status"] not in ("crash", "timeout")]
    (folder / "cells.json").write_text(json.dumps([(c["example"], c["converter"]) for c in cells]))
    plain = measure(sys.executable, PLAIN, harness, "cells.json", cwd=folder)
    # A shared machine's speed drifts, so the plain method stands between two cold runs.
    shutil.rmtree(folder / "cache")
    before, cold = cold, measure(*command, cwd=folder)
    ratio = 2 * plain.seconds / (before.seconds + cold.seconds)
    show(f"{prefix} plain method", plain, f"{len(cells)} cells, {ratio:.2f} times the mean cold")
    show(f"{prefix} cold again", cold)

    warm = measure(*command, cwd=folder)
    show(f"{prefix} unchanged", warm, f"{cold.seconds / warm.seconds:.1f} times faster than cold")
    always = rows_run(folder)
    harness.write_text(HARNESS.format(prefix=prefix, edited="flax/cnn"))
    edited = measure(*command, cwd=folder)
    ran = ", ".join(sorted(rows_run(folder) - always))
    show(f"{prefix} one model edited", edited, f"also ran {ran}")
    shutil.rmtree(folder / "cache")


def rows_run(folder: Path) -> set[str]:
    cells = results_in(folder)["cells"]
    return {c["example"] for c in cells if not c.get("cached") and c["status"] != "model_error"}


def one_cell(folder: Path) -> None:
    imports = measure(sys.executable, "-c", "import jax, flax.linen, tensorflow", cwd=folder)
    show("importing JAX, Flax and TensorFlow", imports)
    flags = ("--examples=flax/cnn", "--converters=jax2tf_xla", "--nocache")
    cell = measure(*JAXCROSS, *flags, cwd=folder)
    show("flax/cnn with jax2tf_xla", cell, f"{cell.seconds / imports.seconds:.1f} times that")
    for words in ("--help", "list"):
        show(f"jaxcross {words}", measure(*JAXCROSS, words, cwd=folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--converters", help="Default: the default columns.")
    parser.add_argument("--weights", default="zoo,init", help="zoo, init, or both.")
    arguments = parser.parse_args()
    print("| Run | Time | Cores busy | |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for weights in filter(None, arguments.weights.split(",")):
            compare(f"{weights}/", arguments.converters, Path(folder))
        one_cell(Path(folder))


if __name__ == "__main__":
    main()
