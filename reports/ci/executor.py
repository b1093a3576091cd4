"""Kubeflow Pipelines' executor input: where a step's inputs lie, and where its outputs must go."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from jaxcross.reports import store
from jaxcross.reports.errors import ReportError
from jaxcross.reports.files import read_text

# The launcher copies input artifacts to these folders, and uploads the outputs from them.
MOUNT_ROOT = Path("/")
_MOUNTS = {"gs": "gcs", "s3": "s3", "minio": "minio"}
_WORKSPACE = "kfp-workspace/.artifacts"


@dataclass(frozen=True)
class Artifact:
    """An artifact that KFP has provisioned, and its place in this step's container."""

    name: str
    uri: str
    path: Path


@dataclass(frozen=True)
class ExecutorInput:
    """What the component declared.

    Attributes:
        checkpoint: The place of the input artifact of that name.
        parameters: The file for each output parameter.
        artifacts: The output artifacts.
        output_file: Where the launcher looks for the executor output.
    """

    checkpoint: str | None
    parameters: Mapping[str, Path]
    artifacts: Mapping[str, Artifact]
    output_file: Path


class _Message(BaseModel):
    """Protobuf's JSON allows either spelling of a field's name, and leaves empty ones out."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


class _RuntimeArtifact(_Message):
    name: str = ""
    uri: str
    custom_path: str | None = None
    metadata: dict[str, Any] | None = None


class _ArtifactList(_Message):
    artifacts: list[_RuntimeArtifact] = []


class _Parameter(_Message):
    output_file: str


class _Inputs(_Message):
    artifacts: dict[str, _ArtifactList] = {}


class _Outputs(_Inputs):
    parameters: dict[str, _Parameter] = {}
    output_file: str


class _ExecutorInput(_Message):
    inputs: _Inputs = _Inputs()
    outputs: _Outputs


def read_executor_input(given: str) -> ExecutorInput:
    """Reads the JSON that KFP puts in the place of `{{$}}`, or a file that holds it."""
    is_json = given.lstrip().startswith("{")
    text = given if is_json else read_text(Path(os.path.expanduser(given)), "executor input")
    try:
        message = _ExecutorInput.model_validate(store.parse_json(text))
        checkpoint = _only(message.inputs, "checkpoint")
        outputs = {name: _only(message.outputs, name) for name in message.outputs.artifacts}
        return ExecutorInput(
            str(_path(checkpoint)) if checkpoint else None,
            {name: Path(p.output_file) for name, p in message.outputs.parameters.items()},
            {name: Artifact(a.name, a.uri, _path(a)) for name, a in outputs.items() if a},
            Path(message.outputs.output_file),
        )
    except ValidationError as error:
        first = error.errors()[0]
        raise ReportError(
            f"--executor_input is not Kubeflow's executor input, at "
            f"{'.'.join(map(str, first['loc'])) or 'its top'}: {first['msg']}. Give it the "
            "placeholder {{$}} in a component."
        ) from error
    except ReportError as error:
        raise ReportError(f"Cannot use --executor_input: {error}") from error


def mounted_path(uri: str) -> Path | None:
    """Where the launcher keeps an artifact. None for a store that it does not know."""
    scheme, is_url, rest = uri.partition("://")
    if not is_url:
        return Path(uri)
    if scheme == "file":
        return Path(unquote(rest))
    if scheme == "oci":
        return MOUNT_ROOT / "oci" / rest.replace("/", "_") / "models"
    return MOUNT_ROOT / f"{_MOUNTS[scheme]}/{rest}" if scheme in _MOUNTS else None


def _only(side: _Inputs, name: str) -> _RuntimeArtifact | None:
    found = side.artifacts.get(name, _ArtifactList()).artifacts
    if len(found) > 1:
        raise ReportError(f"{name!r} holds {len(found)} artifacts. Declare it as a single one.")
    return found[0] if found else None


def _path(artifact: _RuntimeArtifact) -> Path:
    if artifact.custom_path:
        return Path(artifact.custom_path)
    if not artifact.uri or (path := mounted_path(artifact.uri)) is None:
        raise ReportError(
            f"KFP gives {artifact.uri!r} no local path. Keep artifacts in minio://, s3:// or gs://."
        )
    if (artifact.metadata or {}).get("_kfp_workspace") and path.is_relative_to(MOUNT_ROOT):
        return MOUNT_ROOT / _WORKSPACE / path.relative_to(MOUNT_ROOT)
    return path
