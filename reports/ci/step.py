"""Kubeflow Pipelines' executor output: the JSON form of `ExecutorOutput` in pipeline_spec.proto."""

from __future__ import annotations

import json
import os
from collections import Counter
from pathlib import Path, PurePosixPath
from typing import Any

from jaxcross.reports import matrix, store
from jaxcross.reports.ci.executor import mounted_path
from jaxcross.reports.errors import ReportError, suggest
from jaxcross.reports.files import read_text
from jaxcross.reports.results import CellResult, Results, Status
from jaxcross.reports.store import REPORT_FILE

PARAMETERS = ("gate_passed", "total", "passed", "caveats", "failed", "counts")


def step_output(results: Results, output_dir: str, *, gate_passed: bool, markdown: bool) -> str:
    """The counts and the verdict as parameters, and the report and kept models as artifacts.

    `output_dir` is an absolute path or a URL.
    """

    def artifact(name: str, kind: str, path: str, **metadata: str) -> dict[str, Any]:
        uri = f"{output_dir.rstrip('/')}/{path}"
        return {"name": name, "type": {"schemaTitle": kind}, "uri": uri, "metadata": metadata}

    artifacts = {
        "report": [artifact("report", "system.Markdown", REPORT_FILE)] if markdown else [],
        "results": [artifact("results", "system.Artifact", store.RESULTS_FILE)],
        "models": [
            artifact(f"{c.example} {c.converter}", "system.Model", c.artifact or "", **facts(c))
            for c in shippable(results)
        ],
    }
    output = {
        "parameterValues": parameters(results, gate_passed=gate_passed),
        "artifacts": {name: {"artifacts": found} for name, found in artifacts.items() if found},
    }
    return json.dumps(output, indent=2) + "\n"


def parameters(results: Results, *, gate_passed: bool) -> dict[str, object]:
    """The verdict and the counts, under the names in `PARAMETERS`."""
    counts = Counter(cell.status for cell in results.cells)
    return {
        "gate_passed": gate_passed,
        "total": len(results.examples) * len(results.converters),
        "passed": counts[Status.PASS],
        "caveats": len(matrix.with_caveats(results)),
        "failed": sum(n for status, n in counts.items() if not status.is_ok),
        "counts": {status.value: counts[status] for status in Status},
    }


def shippable(results: Results) -> list[CellResult]:
    """The cells whose files the next step gets. It may ship them, so none has failed its check."""
    return [cell for cell in results.cells if _is_ours(cell.artifact) and cell.status.is_ok]


def facts(cell: CellResult) -> dict[str, str]:
    """What the next step is told of a model."""
    known = {"example": cell.example, "converter": cell.converter, "status": cell.status.value}
    kinds = matrix.caveat_kinds(cell)
    return known | ({"caveats": ",".join(kinds)} if kinds else {})


def _is_ours(artifact: str | None) -> bool:
    """Whether a path stays inside the report's folder. A results file may come from anywhere."""
    parts = PurePosixPath(artifact or "").parts
    return parts[:1] == ("artifacts",) and ".." not in parts


def read_checkpoint_location(spec: str) -> str:
    """The location that an earlier step gave as an artifact or as a string parameter.

    Args:
        spec: `FILE:NAME`, the step's output file and the name of the output in it.
    """
    file, _, name = spec.rpartition(":")
    if not file or not name:
        raise ReportError(
            f"--checkpoint_from_step={spec} is not FILE:NAME, an earlier step's output file and "
            "the name of an output in it."
        )
    text = read_text(Path(os.path.expanduser(file)), "step output")
    try:
        return _reachable(_location(_outputs(store.parse_json(text)), name))
    except ReportError as error:
        raise ReportError(f"Cannot take a checkpoint from {file}: {error}") from error


def _reachable(uri: str) -> str:
    """The launcher's copy of an artifact, which needs no credentials, or else its store."""
    scheme, is_url, _ = uri.partition("://")
    path = mounted_path(uri) if is_url else None
    if path and (scheme == "file" or os.path.exists(path)):
        return str(path)
    if scheme in ("minio", "oci") and is_url:
        raise ReportError(
            f"{uri} is not at {path}. KFP puts it there only if it is an input artifact of this "
            "step, so declare it as one."
        )
    return uri


def _outputs(data: Any) -> dict[str, list[Any]]:
    """The values of each output. Protobuf's JSON allows either spelling of a field's name."""
    try:
        old = data.get("parameters") or {}  # Deprecated, and still written by older SDKs.
        new = data.get("parameterValues") or data.get("parameter_values") or {}
        return {
            **{name: [v.get("stringValue") or v.get("string_value")] for name, v in old.items()},
            **{name: [value] for name, value in new.items()},
            **{
                name: [artifact.get("uri") for artifact in listed.get("artifacts") or ()]
                for name, listed in (data.get("artifacts") or {}).items()
            },
        }
    except (AttributeError, TypeError):
        raise ReportError("it is not in the format of Kubeflow's executor output.") from None


def _location(outputs: dict[str, list[Any]], name: str) -> str:
    if not outputs:
        raise ReportError("it has no artifacts and no parameterValues.")
    if name not in outputs:
        raise ReportError(f"it has no output {name!r}. {suggest(name, outputs)}")
    if len(outputs[name]) != 1:
        raise ReportError(f"{name!r} holds {len(outputs[name])} artifacts, and one is needed.")
    (location,) = outputs[name]
    if not isinstance(location, str) or not location:
        raise ReportError(f"{name!r} is neither an artifact with a uri nor a string parameter.")
    return location
