"""The key of a cached cell: a digest of everything that decides its result."""

from __future__ import annotations

import functools
import os
import platform
import sys
from pathlib import Path

from jaxcross.harness.digests import digest_files, digest_of
from jaxcross.harness.matrix.plan import PlannedColumn
from jaxcross.harness.tasks.specs import BuiltModel, TracedRow
from jaxcross.harness.tracebacks import PACKAGE
from jaxcross.harness.workers.machine import cpu_facts

# Variables that change what the back ends compute.
_VARIABLES = ("JAX_", "XLA_", "TF_", "ONEDNN_", "DNNL_", "ORT_", "OV_", "IREE_", "VK_")


def column_key(column: PlannedColumn) -> str:
    """Digests the converter's code and options, jaxcross's own code, the libraries and the CPU."""
    # A harness file can make a plugin from another module's class, in any way.
    files = column.spec.sources.files if column.entry.is_plugin else ()
    return digest_of(
        column.name,
        sorted(column.spec.options),
        column.spec.threads,
        column.spec.compare,
        sorted(column.entry.versions.items()),
        digest_files([*column.entry.plugin_files, *(file.path for file in files)]),
        _installation(),
    )


def cell_key(model: BuiltModel, row: TracedRow, column: str) -> str | None:
    """Digests the weights, the traced row and a `column_key`. None if the row cannot be cached."""
    return row.digest and digest_of(model.weights_digest, row.digest, column)


@functools.cache
def _installation() -> str:
    # The zoo is left out: its models are covered by their traced programs, one by one.
    own = [
        file
        for folder in ("harness", "converters", "reports")
        for file in (PACKAGE / folder).rglob("*")
        if file.suffix in (".py", ".js", ".mjs", ".cjs", ".json")
        and not file.is_relative_to(PACKAGE / "harness" / "zoo")
    ]
    # An installed library's folder of metadata is named for its version.
    libraries = sorted({p.name for entry in sys.path for p in Path(entry).glob("*.dist-info")})
    return digest_of(
        list(digest_files(own).values()),
        libraries,
        sys.version,
        platform.machine(),
        cpu_facts() or platform.processor(),
        digest_files(sorted(Path("/sys/class/drm").glob("card?/device/device"))),  # The GPUs.
        sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES)),
    )
