"""Which columns have a profiler."""

from __future__ import annotations

from jaxcross.converters.base import Converter
from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.converters.columns.profilers.calls import Profiler
from jaxcross.converters.loaders import litert, onnxruntime, openvino
from jaxcross.converters.runtimes.hosts.worker import InWorker


def profiler_of(converter: Converter) -> Profiler | None:
    """Returns the runtime's profiler, if it has one here and the worker runs it on the CPU."""
    if not isinstance(converter, ColumnConverter) or not isinstance(converter.host, InWorker):
        return None
    if converter.host.loader is onnxruntime and not converter.settings.provider:
        from jaxcross.converters.columns.profilers.onnxruntime import profile
    elif converter.host.loader is litert and converter.settings.xnnpack:
        from jaxcross.converters.columns.profilers.litert import profile
    elif converter.host.loader is openvino:
        from jaxcross.converters.columns.profilers.openvino import profile
    else:
        return None
    return profile
