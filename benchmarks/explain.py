"""Times `jaxcross explain` on a fault that is planted in one operation of flax/resnet50.

    python -m benchmarks.explain

This file is also the harness file. Its converter is `stablehlo`, except that it scales the result
of one convolution of the 53. The whole command is timed, beside a plain run of that cell.
"""

from __future__ import annotations

import dataclasses
import sys
import tempfile
from pathlib import Path
from typing import Any

import jaxcross
from jaxcross.converters.columns.third_party.stablehlo import StableHlo
from jaxcross.converters.jax_compat import opened

PRIMITIVE, MODULE = "conv_general_dilated", "ResNet50/Bottleneck_11/Conv_1"


@jaxcross.converter("planted")
class Planted(StableHlo):
    """`stablehlo`, with one wrong convolution."""

    def convert(self, program: jaxcross.Program, artifact_dir: Path) -> None:
        import jax

        def apply(weights: Any, *inputs: Any) -> list[Any]:
            traced = jax.make_jaxpr(lambda: program.apply(weights, *inputs))()
            jaxpr, constants = opened(traced)
            values = dict(zip(jaxpr.constvars, constants, strict=True))

            def read(atoms: Any) -> list[Any]:
                return [atom.val if hasattr(atom, "val") else values[atom] for atom in atoms]

            for equation in jaxpr.eqns:
                primitive = equation.primitive
                params = primitive.get_bind_params(equation.params)
                result = primitive.bind(*read(equation.invars), **params)
                if (primitive.name, str(equation.source_info.name_stack)) == (PRIMITIVE, MODULE):
                    result *= 1.05
                results = result if primitive.multiple_results else [result]
                values.update(zip(equation.outvars, results, strict=True))
            return read(jaxpr.outvars)

        super().convert(dataclasses.replace(program, apply=apply), artifact_dir)


def main() -> None:
    from benchmarks.measure import JAXCROSS, measure, results_in

    harness = f"--harness_file={Path(__file__).resolve()}"
    cell = (harness, "--examples=flax/resnet50", "--converters=planted", "--nocache")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run = measure(*JAXCROSS, "run", *cell, cwd=folder)
        explain = measure(*JAXCROSS, "explain", *cell, "--explain_budget=900", cwd=folder)
        findings = results_in(folder)["cells"][0]["findings"]
    for finding in findings:
        print(finding["summary"])
    blamed = [(c["primitive"], c["module"]) for finding in findings for c in finding["culprits"]]
    if blamed != [(PRIMITIVE, MODULE)]:
        sys.exit(f"The fault is {PRIMITIVE} in {MODULE}, but explain blames {blamed}.")
    print(f"run: {run.seconds:.0f} s")
    print(f"explain: {explain.seconds:.0f} s, or {explain.seconds / run.seconds:.1f} times the run")


if __name__ == "__main__":
    main()
