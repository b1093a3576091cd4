"""Checks that JAX models convert to other runtimes and still compute the same thing.

Importing this package imports neither JAX nor any back end.
"""

import importlib
from typing import TYPE_CHECKING

from jaxcross.converters import flax_import
from jaxcross.converters.backends import Backend, UnavailableError
from jaxcross.converters.base import Converter, NoRuntimeError
from jaxcross.converters.options import Option
from jaxcross.converters.program import Program
from jaxcross.converters.registry import converter
from jaxcross.harness.catalog.registry import example
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models.language_model import LanguageModel
from jaxcross.harness.models.metric import Metric
from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.models.stateful.harness import EntryPoint, StatefulHarness

__version__ = "0.1.0"

flax_import.mend()

# The names whose modules take long to import, each imported when it is first used.
_LAZY = {
    "CellResult": "reports.results",
    "Checked": "harness.api.checked",
    "ExportError": "harness.api.export",
    "Status": "reports.results",
    "UnsupportedError": "converters.lowering.errors",
    "assert_converts": "harness.api.check",
    "check": "harness.api.check",
    "export": "harness.api.export",
    "search": "harness.api.search",
    "to_tensorflow": "converters.exporters.tensorflow.api",
    "to_tfjs": "harness.api.to_tfjs",
}

if TYPE_CHECKING:
    from jaxcross import metrics
    from jaxcross.converters.exporters.tensorflow.api import to_tensorflow
    from jaxcross.converters.lowering.errors import UnsupportedError
    from jaxcross.harness.api.check import assert_converts, check
    from jaxcross.harness.api.checked import Checked
    from jaxcross.harness.api.export import ExportError, export
    from jaxcross.harness.api.search import search
    from jaxcross.harness.api.to_tfjs import to_tfjs
    from jaxcross.reports.results import CellResult, Status
else:

    def __getattr__(name: str) -> object:
        if name == "metrics":
            return importlib.import_module("jaxcross.metrics")
        if name not in _LAZY:
            raise AttributeError(f"module 'jaxcross' has no attribute {name!r}")
        return getattr(importlib.import_module(f"jaxcross.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY, "metrics"})


__all__ = [
    "Backend",
    "CellResult",
    "Checked",
    "Converter",
    "EntryPoint",
    "ExportError",
    "LanguageModel",
    "Metric",
    "ModelHarness",
    "NoRuntimeError",
    "Option",
    "Program",
    "StatefulHarness",
    "Status",
    "UnavailableError",
    "UnsupportedError",
    "UsageError",
    "assert_converts",
    "check",
    "converter",
    "example",
    "export",
    "metrics",
    "search",
    "to_tensorflow",
    "to_tfjs",
]
