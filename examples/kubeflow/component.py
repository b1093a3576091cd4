"""jaxcross as a Kubeflow Pipelines component. Delete the outputs that you do not need."""

import os

from kfp import dsl

# Needs Python, jaxcross and your harness file. The paths in `flags` are the image's.
IMAGE = os.environ.get("JAXCROSS_IMAGE", "jaxcross-python:latest")


@dsl.component(base_image=IMAGE)
def check(
    flags: list[str],
    checkpoint: dsl.Input[dsl.Model],
    gate_passed: dsl.OutputPath(bool),
    passed: dsl.OutputPath(int),
    failed: dsl.OutputPath(int),
    counts: dsl.OutputPath(dict),
    report: dsl.Output[dsl.Markdown],
    results: dsl.Output[dsl.Artifact],
    report_folder: dsl.Output[dsl.Artifact],
    models: dsl.Output[dsl.Model],
):
    """Converts a checkpoint, and compares each converted file with JAX."""
    import subprocess
    import sys

    # KFP starts a Python component with this argument. It names every input and output above.
    executor_input = sys.argv[sys.argv.index("--executor_input") + 1]
    command = ["jaxcross", "run", *flags, "--exit_zero", f"--executor_input={executor_input}"]
    if code := subprocess.call(command):
        sys.exit(code)
