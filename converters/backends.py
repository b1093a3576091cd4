"""The libraries that converters need, and finding them without importing them."""

from __future__ import annotations

import importlib
import importlib.util
import os
from collections.abc import Iterable
from dataclasses import dataclass
from types import ModuleType

# ONNX Runtime and OpenVINO send telemetry unless told not to, OpenVINO as it is imported.
NO_TELEMETRY = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
_REPAIR = (
    "The usual cause is a version that does not fit another library's, such as NumPy's. "
    "`pip check` lists the conflicts that the libraries declare."
)


def version_of(distribution: str) -> str | None:
    """Returns a distribution's version, if it is installed."""
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


class UnavailableError(Exception):
    """A back end is missing or broken. The message says how to get it."""


class NoSuchReleaseError(UnavailableError):
    """A column names a release of a runtime that does not exist, or cannot be had here."""


class LostFeatureError(UnavailableError):
    """The installed JAX lacks a private name that one feature of jaxcross needs."""


@dataclass(frozen=True)
class Backend:
    """A Python library that a converter needs.

    Attributes:
        module: The name to import.
        distribution: The name under which it is installed, for its version.
        install: The command that installs it.
        repair: What to do if it is installed but fails at import. Empty for general advice.
    """

    module: str
    distribution: str
    install: str
    repair: str = ""

    def missing(self) -> str | None:
        """Why this back end cannot be used, with the remedy. Imports nothing."""
        try:
            found = importlib.util.find_spec(self.module.partition(".")[0]) is not None
        except ValueError:  # Already imported, and without a spec.
            found = True
        if found:
            return None
        return f"{self.distribution} is not installed. Install it with: {self.install}"

    def version(self) -> str | None:
        """The installed version, if there is one. Imports nothing."""
        return version_of(self.distribution)

    def load(self) -> ModuleType:
        """Imports the library, with telemetry off."""
        if reason := self.missing():
            raise UnavailableError(reason)
        os.environ.update(NO_TELEMETRY)
        try:
            return importlib.import_module(self.module)
        except Exception as error:
            name = " ".join(filter(None, (self.distribution, self.version())))
            raise UnavailableError(
                f"{name} is installed, but fails at import ({type(error).__name__}: {error}). "
                f"{self.repair or _REPAIR}"
            ) from error


def versions_of(backends: Iterable[Backend]) -> dict[str, str]:
    """Returns the version of each back end that is installed, by its distribution's name."""
    return {each.distribution: version for each in backends if (version := each.version())}


JAX = Backend("jax", "jax", "pip install jax")
TENSORFLOW = Backend(
    "tensorflow",
    "tensorflow",
    'pip install ".[tensorflow]" (in a clone of jaxcross)',
    "The usual cause is a NumPy or protobuf that is too new for it. jaxcross's extra `tensorflow` "
    'moves those to versions that work with it: pip install ".[tensorflow]" (in a clone).',
)
LITERT = Backend("ai_edge_litert.interpreter", "ai-edge-litert", "pip install ai-edge-litert")
ONNX = Backend("onnx", "onnx", "pip install onnx")
ONNX_RUNTIME = Backend("onnxruntime", "onnxruntime", "pip install onnxruntime")
_PRETRAINED = "pip install '.[pretrained]' (in a clone of jaxcross)"
HUB = Backend("huggingface_hub", "huggingface-hub", _PRETRAINED)
TOKENIZERS = Backend("tokenizers", "tokenizers", _PRETRAINED)
LITERT_LM_BUILDER = Backend(
    "litert_lm_builder", "litert-lm-builder", "pip install litert-lm-builder"
)
JAX2ONNX = Backend("jax2onnx", "jax2onnx", "pip install jax2onnx")
OPENVINO = Backend("openvino", "openvino", "pip install openvino")
IREE_COMPILER = Backend("iree.compiler", "iree-base-compiler", "pip install iree-base-compiler")
IREE_RUNTIME = Backend("iree.runtime", "iree-base-runtime", "pip install iree-base-runtime")
