"""LiteRT for Microcontrollers, built for this machine, in a side environment."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from jaxcross.converters.columns.runtime import Restrictions, Runtime, with_fixed_sizes
from jaxcross.converters.exporters.format import FileContents
from jaxcross.converters.exporters.litert.format import FORMAT
from jaxcross.converters.loaders import litert_micro as loader
from jaxcross.converters.loaders.session import Facts
from jaxcross.converters.options import OptionValues
from jaxcross.converters.placement import RunLocation
from jaxcross.converters.runtimes import vela
from jaxcross.converters.runtimes.causes import micro_cause
from jaxcross.converters.runtimes.hosts.environment import InEnvironment, PinnedRelease

# The project publishes only dated builds.
_RELEASE = PinnedRelease(
    "tflite-micro", "0.dev20261023182759", "tflite_micro", only_on=("Linux x86_64",)
)


def _restrictions(values: OptionValues) -> Restrictions:
    from jaxcross.converters.exporters.hazards import NAN_SIGN, lost_nan
    from jaxcross.converters.exporters.litert import micro
    from jaxcross.converters.exporters.litert.target import LOSES_NAN

    return Restrictions(
        pipeline=micro.restrict_pipeline,
        abilities=micro.restrict_abilities,
        hazards=(NAN_SIGN, lost_nan(MICRO.title, LOSES_NAN.usually)),
        static_only=MICRO.title,
    )


def _write(contents: FileContents, folder: Path, values: OptionValues) -> None:
    from jaxcross.converters.exporters.litert.micro import write_files

    write_files(contents, folder)


def _where(folder: Path, facts: Facts) -> RunLocation:
    """Adds the memory that the files need to what an Ethos-U would take of them."""
    files = sorted(folder.glob("*.tflite"))
    return replace(
        vela.placement(files) or RunLocation("Reference kernels"),
        arena_bytes=facts.arena_bytes,
        flash_bytes=sum(file.stat().st_size for file in files),
    )


MICRO = Runtime(
    name="micro",
    format=replace(with_fixed_sizes(FORMAT), write=_write),
    title="LiteRT for Microcontrollers",
    description="in LiteRT for Microcontrollers, with its reference kernels",
    host=lambda values: InEnvironment(loader, _RELEASE),
    restrictions=_restrictions,
    where=_where,
    cause=micro_cause,
    emulated=lambda: True,
)
