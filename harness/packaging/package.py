"""A stand-alone package around the artifact of a cell that passed."""

from __future__ import annotations

import shutil
from pathlib import Path

from jaxcross.converters.runtimes.hosts.host import PythonLoader, ScriptLoader
from jaxcross.harness.packaging import python, recording, web
from jaxcross.harness.packaging.names import module_name
from jaxcross.harness.packaging.rendering import render, staging, write_files
from jaxcross.harness.packaging.spec import PackageSpec


def write_package(spec: PackageSpec, destination: Path) -> None:
    """Writes the package, in place of an earlier one.

    A plugin's template that has a `runtime.py` gets the rest of a Python package laid around it.
    Any other is the whole package, with the artifact in `model/`.

    Raises:
        UsageError: The template is faulty, or `destination` is not ours to replace.
    """
    module = module_name(spec.row, spec.converter)
    variables = {
        "spec": spec,
        "module": module,
        "distribution": module.replace("_", "-"),
        "leeway": recording.leeway(spec),
    }
    if isinstance(spec.template, ScriptLoader):
        files, model = web.files(spec, spec.template, variables), "model"
    elif isinstance(spec.template, PythonLoader):
        files, model = python.with_loader(spec, spec.template, variables), f"{module}/model"
    elif python.RUNTIME in (files := render(spec.template, variables)):
        files, model = python.around_plugin(spec, files, variables), f"{module}/model"
    else:
        model = "model"
    with staging(destination) as folder:
        shutil.copytree(spec.artifact, folder / model)
        recording.write_trials(spec, folder / "trials")
        write_files(files, folder)
