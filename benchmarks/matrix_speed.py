"""Measures the flax/* matrix against the plain method, and its reruns. Needs a quiet machine."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from measure import JAXCROSS, Measured, measure, results_in

# The default columns, less the three that crash on some row, which would end the plain method.
SURVIVABLE = (
    "jax2tf_xla,jax2tf_noxla,jax2tfjs,jax2tflite_noxla,jax2onnx,jax2onnx_noxla,iree,stablehlo"
)
PLAIN = Path(__file__).with_name("plain_method.py").resolve()

# The zoo as a user's file. `init/` builds its weights with Flax's own `init`, as users do.
HARNESS = """
import dataclasses, functools
import jax, jaxcross
from jaxcross.harness.zoo import linen

EDITED = None

def build(example, init):
    harness = example.build()
    variables = harness.variables
    if init and hasattr(harness.apply, "__self__"):  # Not where the zoo wraps `apply`.
        variables = harness.apply.__self__.init(jax.random.key(0), *harness.inputs)
    if example.name == EDITED:
        variables = jax.tree.map(lambda weight: weight * 1.01, variables)
    return dataclasses.replace(harness, variables=variables)

for example in linen.EXAMPLES:
    for prefix in ("zoo/", "init/"):
        name = example.name.replace("flax/", prefix)
        register = jaxcross.example(name, example.polymorphic_shapes)
        register(functools.partial(build, example, prefix == "init/"))
"""


def show(what: str, cost: Measured, remark: str = "") -> None:
    print(f"| {what} | {cost.seconds:.1f} s | {cost.busy:.0%} | {remark} |", flush=True)


def compare(prefix: str, converters: str, folder: Path) -> None:
    harness = folder / "models.py"
    harness.write_text(HARNESS)
    command = [*JAXCROSS, "--harness_file=models.py", f"--example_prefix={prefix}"]
    command += ["--cache_dir=cache", f"--converters={converters}"]
    cold = measure(*command, cwd=folder)
    results = results_in(folder)
    peak = results["run"]["peak_worker_bytes"] / 1e9
    show(f"{prefix} cold", cold, f"{len(results['cells'])} cells, {peak:.1f} GB a worker at most")
    warm = measure(*command, cwd=folder)
    show(f"{prefix} unchanged", warm, f"{cold.seconds / warm.seconds:.1f} times faster than cold")
    harness.write_text(HARNESS.replace("EDITED = None", "EDITED = 'flax/cnn'"))
    edited = measure(*command, cwd=folder)
    cells = results_in(folder)["cells"]
    ran = {c["example"] for c in cells if not c.get("cached") and c["status"] != "model_error"}
    show(f"{prefix} one model edited", edited, f"ran {', '.join(sorted(ran))}")
    harness.write_text(HARNESS)
    columns = [column["name"] for column in results["converters"]]
    plain = measure(sys.executable, PLAIN, harness, prefix, *columns, cwd=folder)
    show(f"{prefix} plain method", plain, f"{plain.seconds / cold.seconds:.2f} times cold")
    shutil.rmtree(folder / "cache")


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
    parser.add_argument("--converters", default=SURVIVABLE)
    parser.add_argument("--weights", default="zoo,init", help="zoo, init, or both.")
    arguments = parser.parse_args()
    print("| Run | Time | Cores busy | |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for weights in filter(None, arguments.weights.split(",")):
            compare(f"{weights}/", arguments.converters, Path(folder))
        one_cell(Path(folder))


if __name__ == "__main__":
    main()
