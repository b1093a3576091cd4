"""A stand-alone package around the artifact of a cell that passed."""

from __future__ import annotations

import shutil
from pathlib import Path

from jaxcross.converters.signature import Dtypes
from jaxcross.harness.errors import UsageError
from jaxcross.harness.packaging import recording, trees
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
    variables = {
        "spec": spec,
        "module": module,
        "distribution": module.replace("_", "-"),
        "carriers": boundary.carriers,
        "boundary": boundary,
        "input_names": input_names,
        "output_names": output_names,
        "leeway": recording.leeway(spec),
        "needs_ml_dtypes": any(map(_is_from_ml_dtypes, dtypes)),
        "python": trees.python_calls(*paths),
        "javascript": trees.javascript_calls(*paths),
    }
    files, model = render([template], variables), "model"
    if any((template / name).is_file() for name in (_RUNTIME, _RUNTIME + SUFFIX)):
        lines = map(str.strip, files.pop(_REQUIREMENTS, b"").decode().splitlines())
        variables["requirements"] = [line for line in lines if line and not line.startswith("#")]
        files[f"module/{_RUNTIME}"] = files.pop(_RUNTIME)
        files = {
            f"{module}/{name.removeprefix('module/')}" if name.startswith("module/") else name: data
            for name, data in (render([TEMPLATES / "python"], variables) | files).items()
        }
        model = f"{module}/model"
    with staging(destination) as folder:
        shutil.copytree(spec.artifact, folder / model)
        recording.write_trials(spec, boundary.carriers, folder / "trials")
        write_files(files, folder)


def _template_folder(spec: PackageSpec) -> Path:
    if spec.template in BUILT_IN_TEMPLATES:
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
