"""The files of a Python package: `templates/package/python/` around a loader."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from jaxcross.converters import loaders
from jaxcross.converters.loaders import litert, litert_gpu, onnxruntime, stablehlo
from jaxcross.converters.loaders.session import Loader
from jaxcross.converters.runtimes.hosts.host import PythonLoader
from jaxcross.harness.packaging.entries import entries
from jaxcross.harness.packaging.rendering import TEMPLATES, render
from jaxcross.harness.packaging.spec import PackageSpec
from jaxcross.harness.packaging.trees import PYTHON

RUNTIME = "runtime.py"
_REQUIREMENTS = "requirements.txt"
_LOADERS = Path(loaders.__file__).parent
_DELEGATES: dict[Loader, str] = {litert: "cpu", litert_gpu: "gpu"}


def with_loader(
    spec: PackageSpec, loader: PythonLoader, variables: Mapping[str, object]
) -> dict[str, bytes]:
    """Returns the files of a package around the loader that opened the artifact in the check."""
    settings, checked = loader.settings, {n: x.partition("+")[0] for n, x in spec.versions.items()}
    requirements = [
        name + operator + checked[name] if name in checked else name
        for name, operator in loader.module.REQUIREMENTS.items()
    ]
    # The GPU's loader needs today's LiteRT, and a file whose tensors are in the model's order.
    delegate = not (settings.pinned_module or settings.numbered) and _DELEGATES.get(loader.module)
    delegates = {name: _stem(module) for module, name in _DELEGATES.items()} if delegate else {}
    defaults: dict[str, object] = {"delegate": delegate} if delegate else {}
    if loader.module is onnxruntime:
        defaults["provider"] = settings.provider or "CPU"
    if loader.module is not stablehlo:  # JAX settles its threads as it starts.
        defaults["threads"] = None
    about_loader = {
        "loader": _stem(loader.module),
        "settings": replace(settings, threads=None),
        "defaults": defaults,
        "delegates": delegates,
        "requirements": loader.pins or requirements,
        "python": loader.python,
    }
    shipped = _with_imports("__init__", _stem(loader.module), *delegates.values())
    files = {f"module/loaders/{name}.py": source for name, source in shipped.items()}
    return _package(spec, files, {**variables, **about_loader})


def around_plugin(
    spec: PackageSpec, given: Mapping[str, bytes], variables: Mapping[str, object]
) -> dict[str, bytes]:
    """A package around the rendered files of a plugin's template, which has a `runtime.py`."""
    files = dict(given)
    files[f"module/{RUNTIME}"] = files.pop(RUNTIME)
    lines = map(str.strip, files.pop(_REQUIREMENTS, b"").decode().splitlines())
    requirements = [line for line in lines if line and not line.startswith("#")]
    about_loader: dict[str, object] = {
        "loader": None,
        "defaults": {},
        "python": "",
        "requirements": requirements,
    }
    return _package(spec, files, {**variables, **about_loader})


def _stem(loader: Loader) -> str:
    return Path(str(loader.__file__)).stem


def _with_imports(*modules: str) -> dict[str, bytes]:
    """The source of these modules of `loaders/`, and of the others that they import."""
    sources = {}
    for module in modules:
        sources[module] = (_LOADERS / f"{module}.py").read_bytes()
        for node in ast.walk(ast.parse(sources[module])):
            if isinstance(node, ast.ImportFrom) and node.level:
                imported = [node.module] if node.module else [each.name for each in node.names]
                sources |= _with_imports(*set(imported) - sources.keys())
    return sources


def _package(
    spec: PackageSpec, files: dict[str, bytes], variables: Mapping[str, object]
) -> dict[str, bytes]:
    """Renders the template under `files`, and gives the folder `module/` its name."""
    import ml_dtypes

    about_model = {
        "entries": entries(spec, PYTHON),
        "needs_ml_dtypes": any(hasattr(ml_dtypes, x.dtype) for x in (*spec.inputs, *spec.outputs)),
    }
    rendered = render(TEMPLATES / "python", {**variables, **about_model})
    return {
        name.replace("module", str(variables["module"]), 1)
        if name.startswith("module/")
        else name: content
        for name, content in (rendered | files).items()
    }
