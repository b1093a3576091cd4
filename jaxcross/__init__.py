"""Checks that JAX models convert to other runtimes and still compute the same thing.

Importing this package imports neither JAX nor any back end.
"""

from jaxcross.converters.backends import Backend, UnavailableError
from jaxcross.converters.base import Converter, NoRuntimeError
from jaxcross.converters.options import Option
from jaxcross.converters.program import Program
from jaxcross.converters.registry import converter
from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.models.registry import example

__all__ = [
    "Backend",
    "Converter",
    "ModelHarness",
    "NoRuntimeError",
    "Option",
    "Program",
    "UnavailableError",
    "converter",
    "example",
]
