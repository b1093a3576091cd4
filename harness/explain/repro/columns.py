"""The function by which a reproducer starts a plugin, or one of jaxcross's own columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from jaxcross.converters.base import Converter
from jaxcross.converters.registry import is_free
from jaxcross.harness.catalog import loading
from jaxcross.harness.catalog.sources import HarnessFile, Sources
from jaxcross.harness.tasks.specs import ColumnSpec
from jaxcross.harness.tasks.start import make_converter


def started_converter(
    name: str, harness_files: Sequence[str], options: Mapping[str, str | int | float | bool]
) -> Converter:
    """The converter of that name, ready to convert. The harness files may register it."""
    sources = Sources(tuple(map(HarnessFile.parse, harness_files)))
    if is_free(name):
        loading.load(sources)
    converter = make_converter(ColumnSpec(Sources(), name, tuple(options.items())))
    converter.start()
    return converter
