"""Readying a worker, and making a cell's converter."""

from __future__ import annotations

import contextlib
import importlib

from jaxcross.converters.backends import LostFeatureError, NoSuchReleaseError, UnavailableError
from jaxcross.converters.base import Converter
from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.converters.registry import converter_class, new_converter
from jaxcross.harness.catalog import loading
from jaxcross.harness.catalog.sources import Sources
from jaxcross.harness.errors import UsageError
from jaxcross.harness.tasks.specs import ColumnSpec
from jaxcross.harness.workers import heap
from jaxcross.harness.workers.child import stage


def start_worker(sources: Sources) -> None:
    """Loads the user's code, and then JAX, so that the user's code can still configure it."""
    stage("starting")
    loading.load(sources)
    with heap.lasting():
        importlib.import_module("jax").devices()
        importlib.import_module("jaxcross.harness.tasks.cell")
        importlib.import_module("jaxcross.harness.tasks.model_store").initial_settings()
        with contextlib.suppress(LostFeatureError):  # A row with a kernel is then told so.
            importlib.import_module("jaxcross.converters.jax_compat").interpret_kernels_on_cpu()


def start_converter(column: ColumnSpec) -> None:
    """Imports a converter's back end."""
    stage(f"starting {column.name}")
    try:
        converter = make_converter(column)
    except (ImportError, UnavailableError):
        raise
    except Exception:  # The back end is not to blame. Each cell will meet it, and report it.
        return
    try:
        with heap.lasting():
            type(converter).start(converter)  # A plugin may have an attribute of its own, `start`.
    except NoSuchReleaseError as error:
        raise UsageError(f"{column.name}: {error}") from error


def import_backends(sources: Sources, name: str) -> str:
    """Tries a converter's back ends, installing nothing. Returns the adapter's name, if any."""
    loading.load(sources)
    converter = converter_class(name) or new_converter(name)
    for backend in converter.requires:
        stage(f"importing {backend.distribution}")
        backend.load()
    if not isinstance(converter, ColumnConverter):
        return ""
    if converter.announcement():
        return "to be installed on first use"
    stage("starting the runtime")
    return converter.host.start(converter.settings)


def jax_problems(sources: Sources) -> list[str]:
    """Returns what jaxcross cannot do with the installed JAX."""
    loading.load(sources)
    from jaxcross.converters.jax_compat import health

    return health.problems()


def make_converter(column: ColumnSpec) -> Converter:
    """Returns a new converter for a column, with its options and threads set."""
    loading.enter_home(column.sources, column.name)
    converter = new_converter(column.name, dict(column.options))
    object.__setattr__(converter, "threads", column.threads)  # A plugin may be a frozen dataclass.
    if not column.compare:
        object.__setattr__(converter, "compare_numerics", False)
    return converter
