"""The files of a Python package: `templates/package/python/` around a loader."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from jaxcross.converters import loaders
from jaxcross.converters.loaders import dtypes, layout, session
from jaxcross.converters.runtimes.hosts.host import PythonLoader
from jaxcross.harness.packaging import trees
from jaxcross.harness.packaging.rendering import TEMPLATES, render
from jaxcross.harness.packaging.spec import PackageSpec

RUNTIME = "runtime.py"
_REQUIREMENTS = "requirements.txt"


def with_loader(
    spec: PackageSpec, loader: PythonLoader, variables: Mapping[str, object]
) -> dict[str, bytes]:
    """Returns the files of a package around the loader that opened the artifact in the check."""
    shipped = [Path(str(m.__file__)) for m in (loader.module, loaders, dtypes, layout, session)]
    checked = {name: version.partition("+")[0] for name, version in spec.versions.items()}
    requirements = [
        name + operator + checked[name] if name in checked else name
        for name, operator in loader.module.REQUIREMENTS.items()
    ]
    about_loader = {
        "loader": shipped[0].stem,
        "settings": replace(loader.settings, threads=None),
        "requirements": loader.pins or requirements,
    }
    files = {f"module/loaders/{file.name}": file.read_bytes() for file in shipped}
    return _package(spec, files, {**variables, **about_loader})


def around_plugin(
    spec: PackageSpec, given: Mapping[str, bytes], variables: Mapping[str, object]
) -> dict[str, bytes]:
    """A package around the rendered files of a plugin's template, which has a `runtime.py`."""
    files = dict(given)
    files[f"module/{RUNTIME}"] = files.pop(RUNTIME)
    lines = map(str.strip, files.pop(_REQUIREMENTS, b"").decode().splitlines())
    requirements = [line for line in lines if line and not line.startswith("#")]
    return _package(spec, files, {**variables, "loader": None, "requirements": requirements})


def _package(
    spec: PackageSpec, files: dict[str, bytes], variables: Mapping[str, object]
) -> dict[str, bytes]:
    """Renders the template under `files`, and gives the folder `module/` its name."""
    import ml_dtypes

    about_model = {
        "entries": trees.entries(spec, trees.python_calls),
        "needs_ml_dtypes": any(hasattr(ml_dtypes, x.dtype) for x in (*spec.inputs, *spec.outputs)),
    }
    rendered = render(TEMPLATES / "python", {**variables, **about_model})
    return {
        name.replace("module", str(variables["module"]), 1)
        if name.startswith("module/")
        else name: content
        for name, content in (rendered | files).items()
    }
