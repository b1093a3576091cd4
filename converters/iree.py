"""The `iree` column."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from jaxcross.converters.backends import IREE_COMPILER, IREE_RUNTIME, JAX
from jaxcross.converters.base import Arrays, Converter, Runner
from jaxcross.converters.messages import few
from jaxcross.converters.options import Option
from jaxcross.converters.program import Program

MODEL_FILE = "model.vmfb"


class Iree(Converter):
    """`jax.export`'s StableHLO, compiled by IREE's `llvm-cpu` back end and run in its runtime."""

    requires = (JAX, IREE_COMPILER, IREE_RUNTIME)
    package_template = "iree"
    cpu = Option("host", "The CPU to compile for, by its LLVM name, such as x86-64-v3.")

    def convert(self, program: Program, artifact_dir: Path) -> None:
        import jax

        exported = jax.export.export(jax.jit(program.fn, keep_unused=True))(*program.input_specs)
        IREE_COMPILER.load().compile_str(
            exported.mlir_module_serialized,
            input_type="stablehlo",
            target_backends=["llvm-cpu"],
            extra_args=[f"--iree-llvmcpu-target-cpu={self.cpu}"],
            output_file=str(artifact_dir / MODEL_FILE),
        )

    def load(self, artifact_dir: Path) -> Runner:
        runtime = IREE_RUNTIME.load()
        config = runtime.Config("local-sync")
        module = runtime.VmModule.mmap(config.vm_instance, str(artifact_dir / MODEL_FILE))
        main = runtime.load_vm_module(module, config).main

        def run(inputs: Arrays) -> Arrays:
            results: Any = main(*inputs)
            return [y.to_host() for y in (results if isinstance(results, tuple) else [results])]

        return run

    def summarize(self, error: BaseException) -> str | None:
        return few(re.findall(r"\berror: (.+)$", str(error), re.MULTILINE))
