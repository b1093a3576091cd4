"""Describing the machine and the library versions of a run."""

from __future__ import annotations

import platform
from collections.abc import Iterable

from jaxcross import __version__
from jaxcross.converters.backends import version_of
from jaxcross.harness.catalog.code import own_code
from jaxcross.harness.catalog.entries import ConverterEntry
from jaxcross.harness.workers import machine
from jaxcross.reports.results import Environment

CORE_LIBRARIES = ("jax", "jaxlib", "flax", "numpy")


def environment(converters: Iterable[ConverterEntry]) -> Environment:
    """Describes this machine, with the versions of JAX and of these converters' back ends."""
    libraries = {name: version for name in CORE_LIBRARIES if (version := version_of(name))}
    for entry in converters:
        libraries.update(entry.versions)
    return Environment(
        jaxcross=__version__,
        python=platform.python_version(),
        platform=f"{platform.system()} {platform.machine()}",
        cpu=machine.cpu_facts().get("model name") or platform.processor() or platform.machine(),
        cores=machine.cores(),
        libraries=libraries,
        code_digest=own_code(),
    )
