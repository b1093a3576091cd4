"""Kubeflow Pipelines' executor output: the JSON form of `ExecutorOutput` in pipeline_spec.proto."""

from __future__ import annotations

import json
import os
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from jaxcross.reports import matrix, store
from jaxcross.reports.errors import ReportError, suggest
from jaxcross.reports.files import read_text
from jaxcross.reports.results import CellResult, Results, Status
from jaxcross.reports.store import REPORT_FILE


def step_output(results: Results, output_dir: str, *, gate_passed: bool, markdown: bool) -> str:
    """The counts and the verdict as parameters, and the report and kept models as artifacts.

    `output_dir` is an absolute path or a URL.
    """

    def artifact(name: str, kind: str, path: str, **metadata: str) -> dict[str, Any]:
        uri = f"{output_dir.rstrip('/')}/{path}"
        return {"name": name, "type": {"schemaTitle": kind}, "uri": uri, "metadata": metadata}

    counts = Counter(cell.status for cell in results.cells)
    artifacts = {
        "report": [artifact("report", "system.Markdown", REPORT_FILE)] if markdown else [],
        "results": [artifact("results", "system.Artifact", store.RESULTS_FILE)],
        # The next step may ship what it finds here, so a model that failed its check is left out.
        "models": [
            artifact(
                f"{cell.example} {cell.converter}",
                "system.Model",
                cell.artifact,
                example=cell.example,
                converter=cell.converter,
                status=cell.status,
                **_caveats(cell),
            )
            for cell in results.cells
            if cell.artifact and cell.status.is_ok
        ],
    }
    output = {
        "parameterValues": {
            "gate_passed": gate_passed,
            "total": len(results.examples) * len(results.converters),
            "passed": counts[Status.PASS],
            "caveats": len(matrix.with_caveats(results)),
            "failed": sum(n for status, n in counts.items() if not status.is_ok),
            "counts": {status.value: counts[status] for status in Status},
        },
        "artifacts": {name: {"artifacts": found} for name, found in artifacts.items() if found},
    }
    return json.dumps(output, indent=2) + "\n"


def _caveats(cell: CellResult) -> dict[str, str]:
    kinds = matrix.caveat_kinds(cell)
    return {"caveats": ",".join(kinds)} if kinds else {}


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
        location = _location(_outputs(store.parse_json(text)), name)
    except ReportError as error:
        raise ReportError(f"Cannot take a checkpoint from {file}: {error}") from error
    return (
        unquote(location.removeprefix("file://")) if location.startswith("file:///") else location
    )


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
