"""`--executor_input`: filling the outputs that a Kubeflow component has declared."""

from __future__ import annotations

import json
import shutil
import sys
from pathlib import Path

from jaxcross.harness import storage
from jaxcross.harness.errors import UsageError
from jaxcross.harness.packaging.names import folder_name
from jaxcross.harness.packaging.rendering import check_destination, staging
from jaxcross.reports import files, store, words
from jaxcross.reports.ci import step
from jaxcross.reports.ci.executor import ExecutorInput
from jaxcross.reports.results import Results

INDEX = "models.json"
_FILES = {"report": store.REPORT_FILE, "results": store.RESULTS_FILE}
_ARTIFACTS = (*_FILES, "report_folder", "models")
_LAUNCHERS_OWN = "executor-logs"


def check_outputs(declared: ExecutorInput, *, markdown: bool) -> None:
    """Refuses now what could not be filled after the run."""
    if "report" in declared.artifacts and not markdown:
        raise UsageError("The component declares `report`. Leave --nowrite_markdown out.")
    others = declared.parameters.keys() - set(step.PARAMETERS)
    others |= declared.artifacts.keys() - {*_ARTIFACTS, _LAUNCHERS_OWN}
    if others:  # The code around jaxcross may fill them.
        notice = (
            f"jaxcross: Not filling the outputs {', '.join(sorted(others))}. It has the parameters "
            f"{', '.join(step.PARAMETERS)} and the artifacts {', '.join(_ARTIFACTS)}."
        )
        print(words.printable(notice), file=sys.stderr)
    paths = [artifact.path for name, artifact in declared.artifacts.items() if name in _FILES]
    for path in (declared.output_file, *declared.parameters.values(), *paths):
        files.check_writable(path)
    if models := declared.artifacts.get("models"):
        check_destination(models.path)


def fill_outputs(declared: ExecutorInput, results: Results, output_dir: str, passed: bool) -> None:
    """Copies the report's files to where KFP uploads them from, and writes the parameters."""
    for name, file in _FILES.items():
        if artifact := declared.artifacts.get(name):
            files.write_atomically(
                artifact.path, storage.read_bytes(storage.join(output_dir, file))
            )
    if models := declared.artifacts.get("models"):
        _copy_models(results, output_dir, models.path)
    values = step.parameters(results, gate_passed=passed)
    values = {name: value for name, value in values.items() if name in declared.parameters}
    output = {
        "parameterValues": values,
        # Any other URI would replace KFP's own, and the launcher would upload nothing.
        "artifacts": {
            name: {"artifacts": [{"name": artifact.name, "uri": artifact.uri}]}
            for name, artifact in declared.artifacts.items()
            if name in _ARTIFACTS
        },
    }
    # A Python component writes the executor output anew, so each parameter gets its own file too.
    texts = {declared.parameters[name]: json.dumps(value) for name, value in values.items()}
    files.write_together({**texts, declared.output_file: json.dumps(output, indent=2) + "\n"})


def _copy_models(results: Results, output_dir: str, destination: Path) -> None:
    """Copies every model into one folder, since a component cannot declare a list of outputs."""
    index = []
    with staging(destination) as folder:
        for cell in step.shippable(results):
            name = folder_name(cell.example, cell.converter)
            with storage.local_copy(storage.join(output_dir, cell.artifact or "")) as source:
                shutil.copytree(source, folder / name)
            index.append({"folder": name, **step.facts(cell)})
        (folder / INDEX).write_text(json.dumps(index, indent=2) + "\n")
