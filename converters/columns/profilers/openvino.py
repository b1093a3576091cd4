"""Profiles an ONNX file with OpenVINO's counters. A loop counts as one op."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta

from jaxcross.converters.backends import OPENVINO
from jaxcross.converters.columns.profilers.calls import ProfiledCall, repetitions
from jaxcross.converters.columns.profilers.onnxruntime import file_of, with_lines
from jaxcross.converters.placement import FileOp

_CONFIG = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1, "PERF_COUNT": True}


def profile(call: ProfiledCall) -> Iterator[tuple[FileOp, list[int]]]:
    """Yields each op, as the runtime has fused it, with its times."""
    compiled = OPENVINO.load().Core().compile_model(file_of(call), "CPU", _CONFIG)
    request, times = compiled.create_infer_request(), defaultdict[tuple[str, str], list[int]](list)
    for _ in repetitions():
        request.infer(list(call.tensors))
        for op in request.profiling_info:
            times[op.node_name, op.node_type].append(op.real_time // timedelta(microseconds=1))
    return with_lines(call, times)
