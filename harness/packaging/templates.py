"""Choosing what a converter's package is built around: a loader, or a plugin's own folder."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from jaxcross.converters.base import Converter
from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.converters.loaders import iree, litert, onnxruntime, openvino, stablehlo, tensorflow
from jaxcross.converters.loaders.session import Settings
from jaxcross.converters.runtimes.hosts.host import Host, PythonLoader, ScriptLoader
from jaxcross.converters.runtimes.hosts.node import InNode
from jaxcross.converters.runtimes.hosts.worker import InWorker
from jaxcross.harness.errors import UsageError

# The names that a converter may give as its `package_template`. Our own columns need none.
_NAMED: dict[str, Host] = {
    "saved_model": InWorker(tensorflow),
    "litert": InWorker(litert),
    "tfjs": InNode(),
    "onnx": InWorker(onnxruntime),
    "openvino": InWorker(openvino),
    "iree": InWorker(iree),
    "stablehlo": InWorker(stablehlo),
}


def template_of(
    converter: Converter, name: str, artifact: Path, backend: str = ""
) -> PythonLoader | ScriptLoader | Path | None:
    """What the converter's package is built around. None if it has no `package_template`.

    Args:
        name: The converter's name, for messages.
        backend: The back end of TensorFlow.js that ran the cell, if one did.

    Raises:
        UsageError: The `package_template` is neither a built-in name nor a folder.
    """
    if isinstance(converter, ColumnConverter):
        return converter.host.for_package(artifact, replace(converter.settings, backend=backend))
    if (template := converter.package_template) is None:
        return None
    if isinstance(template, str) and template in _NAMED:
        return _NAMED[template].for_package(artifact, Settings(numbered=True, backend=backend))
    if Path(template).is_absolute() and Path(template).is_dir():
        return Path(template)
    raise UsageError(
        f"The package_template of {name}, {str(template)!r}, is neither the "
        f"absolute path of a folder nor one of {', '.join(_NAMED)}."
    )
