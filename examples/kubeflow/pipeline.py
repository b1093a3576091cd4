"""Checks a checkpoint, and releases its converted file only if the gate passes.

python pipeline.py compile pipeline.yaml
python pipeline.py local CHECKPOINT [FLAGS]   # With `jaxcross` on the PATH.
"""

import sys

from component import IMAGE, check
from kfp import compiler, dsl, local

FLAGS = ["--harness_file=models.py", "--converters=onnx", "--fail_on_error"]


@dsl.component(base_image=IMAGE)
def release(models: dsl.Input[dsl.Model], released: dsl.Output[dsl.Model]):
    """Stands for your own step, such as an upload to a model registry."""
    import json
    import shutil
    from pathlib import Path

    index = json.loads(Path(models.path, "models.json").read_text())
    chosen = next(entry for entry in index if entry["status"] == "pass")
    shutil.copytree(Path(models.path, chosen["folder"]), released.path)
    released.metadata.update(chosen)


@dsl.pipeline
def release_if(gate_passed: bool, models: dsl.Input[dsl.Model]):
    """Apart, as the local runner of kfp 2.18 takes a condition on a named output for false."""
    with dsl.If(gate_passed == True):  # noqa: E712 (KFP builds the condition from it)
        release(models=models)


@dsl.pipeline
def check_and_release(checkpoint_uri: str, flags: list[str] = FLAGS) -> bool:
    """After a training step, give `check` that step's output in place of the importer's."""
    checkpoint = dsl.importer(artifact_uri=checkpoint_uri, artifact_class=dsl.Model)
    checked = check(flags=flags, checkpoint=checkpoint.output)
    release_if(gate_passed=checked.outputs["gate_passed"], models=checked.outputs["models"])
    return checked.outputs["gate_passed"]


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["compile", path]:
            compiler.Compiler().compile(check_and_release, path)
        case ["local", uri, *more]:
            local.init(local.SubprocessRunner(use_venv=False))
            run = check_and_release(checkpoint_uri=uri, flags=[*FLAGS, *more])
            print(f"gate_passed={run.output}")
        case _:
            sys.exit(__doc__)
