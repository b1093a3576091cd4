"""A stand-alone package around the artifact of a cell that passed."""

from __future__ import annotations

import shutil
from pathlib import Path

from jaxcross.converters.loaders.dtypes import Dtypes
from jaxcross.converters.loaders.layout import Layout
from jaxcross.converters.runtimes import litert_buffers
from jaxcross.harness.errors import UsageError
from jaxcross.harness.packaging import recording, trees, web
from jaxcross.harness.packaging.names import module_name
from jaxcross.harness.packaging.rendering import SUFFIX, TEMPLATES, render, staging, write_files
from jaxcross.harness.packaging.spec import PackageSpec

BUILT_IN_TEMPLATES = ("saved_model", "litert", "tfjs", "onnx", "openvino", "iree", "stablehlo")
_RUNTIME = "runtime.py"
_REQUIREMENTS = "requirements.txt"


def write_package(spec: PackageSpec, destination: Path) -> None:
    """Writes the package, in place of an earlier one.

    A template that has a `runtime.py` gets the rest of a Python package laid around it. Any other
    is the whole package, with the artifact in `model/`.

    Raises:
        UsageError: The template is missing or faulty, or `destination` is not ours to replace.
    """
    template = _template_folder(spec)
    module = module_name(spec.row, spec.converter)
    boundary = Dtypes.read(spec.artifact) if isinstance(spec.template, str) else Dtypes()
    input_names, output_names = spec.names.filled(len(spec.inputs), len(spec.outputs))
    paths = [x.path for x in spec.inputs], [y.path for y in spec.outputs]
    dtypes = {tensor.dtype for tensor in (*spec.inputs, *spec.outputs)}
    variables: dict[str, object] = {
        "spec": spec,
        "module": module,
        "distribution": module.replace("_", "-"),
        "carriers": boundary.carriers,
        "boundary": boundary,
        "input_names": input_names,
        "output_names": output_names,
        "leeway": recording.leeway(spec),
        "needs_ml_dtypes": any(map(_is_from_ml_dtypes, dtypes)),
        "python": None if spec.entries else trees.python_calls(*paths),
        "javascript": None if spec.entries else trees.javascript_calls(*paths),
    }
    if spec.entries:
        boundary = Dtypes(carriers=_carriers(spec))
        variables |= {"carriers": boundary.carriers, "entries": _entries(spec)}
    holds_state = bool(spec.entries) and spec.template == "litert" and not spec.is_remote
    variables["holds_state"] = holds_state
    if is_web := bool(spec.settings):
        variables = {"entries": {}, "web": web.variables(spec, boundary), **variables}
    elif spec.entries:
        template = TEMPLATES / "sessions" / template.name
    files, model = render([template], variables) | (web.scripts(spec) if is_web else {}), "model"
    if any((template / name).is_file() for name in (_RUNTIME, _RUNTIME + SUFFIX)):
        if spec.entries:
            files[_REQUIREMENTS] = render([TEMPLATES / template.name], variables)[_REQUIREMENTS]
        lines = map(str.strip, files.pop(_REQUIREMENTS, b"").decode().splitlines())
        variables["requirements"] = spec.requirements or [
            x for x in lines if x and not x.startswith("#")
        ]
        files[f"module/{_RUNTIME}"] = files.pop(_RUNTIME)
        if holds_state:
            files["module/buffers.py"] = Path(litert_buffers.__file__).read_bytes()
        around = TEMPLATES / ("sessions/python" if spec.entries else "python")
        files = {
            f"{module}/{name.removeprefix('module/')}" if name.startswith("module/") else name: data
            for name, data in (render([around], variables) | files).items()
        }
        model = f"{module}/model"
    with staging(destination) as folder:
        shutil.copytree(spec.artifact, folder / model)
        recording.write_trials(spec, boundary, folder / "trials", as_in_file=is_web)
        write_files(files, folder)


def _carriers(spec: PackageSpec) -> dict[str, str]:
    entries = Layout.read(spec.artifact).entries.values()
    return {real: other for entry in entries for real, other in entry.dtypes["carriers"].items()}


def _entries(spec: PackageSpec) -> dict[str, dict[str, object]]:
    """For each entry point, its inputs and outputs, and the code around them."""
    return {
        name: {
            "inputs": [x for x in spec.inputs if x.path.startswith(f"{name}.")],
            "outputs": [y for y in spec.outputs if y.path.startswith(f"{name}.")],
            "python": trees.python_calls(*paths),
            "javascript": trees.javascript_calls(*paths),
        }
        for name, paths in spec.entries.items()
    }


def _template_folder(spec: PackageSpec) -> Path:
    if spec.template in BUILT_IN_TEMPLATES or (spec.template == web.TEMPLATE and spec.settings):
        return TEMPLATES / spec.template
    if Path(spec.template).is_absolute() and Path(spec.template).is_dir():
        return Path(spec.template)
    raise UsageError(
        f"The package_template of {spec.converter}, {str(spec.template)!r}, is neither the "
        f"absolute path of a folder nor one of {', '.join(BUILT_IN_TEMPLATES)}."
    )


def _is_from_ml_dtypes(name: str) -> bool:
    import ml_dtypes

    return hasattr(ml_dtypes, name)
