"""A stand-alone package around the artifact of a cell that passed."""

from __future__ import annotations

import shutil
from pathlib import Path

from jaxcross.converters.runtimes.hosts.host import PythonLoader, ScriptLoader
from jaxcross.harness.packaging import cpp, python, recording, web
from jaxcross.harness.packaging.names import module_name, module_of
from jaxcross.harness.packaging.rendering import render, staging, write_files
from jaxcross.harness.packaging.request import Language
from jaxcross.harness.packaging.spec import PackageSpec


def write_package(spec: PackageSpec, destination: Path) -> None:
    """Writes the package, in place of an earlier one.

    A plugin's template that has a `runtime.py` gets the rest of a Python package laid around it.
    Any other is the whole package, with the artifact in `model/`.

    Raises:
        UsageError: The template is faulty, or `destination` is not ours to replace.
    """
    options, recorded = spec.options, recording.record(spec)
    module = module_of(options.name) or module_name(spec.row, spec.converter)
    variables = {
        "spec": spec,
        "options": options,
        "module": module,
        "distribution": options.name or module.replace("_", "-"),
        "recording": recorded,
        "leeway": recording.leeway(spec),
    }
    if options.language is Language.CPP:
        files, home = cpp.files(spec, variables), ""
    elif isinstance(spec.template, ScriptLoader):
        files, home = web.files(spec, spec.template, variables), ""
    elif isinstance(spec.template, PythonLoader):
        files, home = python.with_loader(spec, spec.template, variables), module
    elif python.RUNTIME in (files := render(spec.template, variables)):
        files, home = python.around_plugin(spec, files, variables), module
    else:
        home = ""
    with staging(destination) as folder:
        shutil.copytree(spec.artifact, folder / home / "model")
        write_files(recorded.files | files, folder)
        write_files(spec.extra_files, folder / home / "files")
        if options.license_file:
            shutil.copyfile(options.license_file, folder / "LICENSE")
