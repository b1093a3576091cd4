"""OpenVINO, which reads ONNX files."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jaxcross.converters.backends import OPENVINO
from jaxcross.converters.columns.runtime import Restrictions, Runtime
from jaxcross.converters.exporters.onnx.format import FORMAT
from jaxcross.converters.loaders import openvino as loader
from jaxcross.converters.options import OptionValues
from jaxcross.converters.runtimes import onnx_files
from jaxcross.converters.runtimes.causes import openvino_cause
from jaxcross.converters.runtimes.hosts.worker import InWorker

if TYPE_CHECKING:
    from jaxcross.converters.columns.profilers.calls import Profiler


def _restrictions(values: OptionValues) -> Restrictions:
    from jaxcross.converters.exporters import hazards
    from jaxcross.converters.exporters.onnx.target import LOSES_NAN

    lost_nan = hazards.lost_nan("OpenVINO", (*LOSES_NAN.usually, *LOSES_NAN.elsewhere))
    return Restrictions(hazards=(hazards.NAN_SIGN, *hazards.OPENVINO, lost_nan))


def _profiler() -> Profiler:
    from jaxcross.converters.columns.profilers.openvino import profile

    return profile


CPU = Runtime(
    name="openvino",
    format=FORMAT,
    title="OpenVINO",
    description="in OpenVINO on the CPU, at float32",
    host=lambda values: InWorker(loader),
    requires=(OPENVINO,),
    restrictions=_restrictions,
    where=onnx_files.where,
    profiler=_profiler,
    cause=openvino_cause,
    shares_file=True,
)
