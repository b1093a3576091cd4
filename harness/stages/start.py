"""Readying a worker, and making a cell's converter."""

from __future__ import annotations

import importlib

from jaxcross.converters.base import Converter
from jaxcross.converters.registry import converter_class
from jaxcross.harness.catalog import loading
from jaxcross.harness.catalog.sources import Sources
from jaxcross.harness.matrix.specs import ColumnSpec
from jaxcross.harness.workers.child import stage


def start_worker(sources: Sources) -> None:
    """Loads the user's code, and then JAX, so that the user's code can still configure it."""
    stage("starting")
    loading.load(sources)
    importlib.import_module("jax").devices()
    importlib.import_module("jaxcross.harness.stages.cell")


def start_converter(column: ColumnSpec) -> None:
    """Imports a converter's back end."""
    stage(f"starting {column.name}")
    make_converter(column).start()


def import_backends(sources: Sources, converter: str) -> None:
    """As `start_converter`, but installs and warms up nothing."""
    loading.load(sources)
    for backend in converter_class(converter).requires:
        stage(f"importing {backend.distribution}")
        backend.load()


def make_converter(column: ColumnSpec) -> Converter:
    """A new instance, with its options set."""
    loading.enter_home(column.sources, column.name)
    converter = converter_class(column.name)()
    converter.threads = column.threads
    for name, value in column.options:
        setattr(converter, name, value)
    return converter
