"""Profiles an ONNX file with OpenVINO's counters. A loop counts as one op."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta

from jaxcross.converters.columns.profilers.calls import ProfiledCall, repetitions
from jaxcross.converters.columns.profilers.onnxruntime import with_lines
from jaxcross.converters.loaders.openvino import OpenVinoSession
from jaxcross.converters.loaders.session import Settings
from jaxcross.converters.placement import FileOp


def profile(call: ProfiledCall) -> Iterator[tuple[FileOp, list[int]]]:
    """Yields each op, as the runtime has fused it, with its times."""
    session = OpenVinoSession(call.folder, Settings(threads=1, profile_dir=str(call.folder)))
    times = defaultdict[tuple[str, str], list[int]](list)
    for _ in repetitions():
        call.make(session)
        for op in session.counters(call.entry):
            times[op.node_name, op.node_type].append(op.real_time // timedelta(microseconds=1))
    return with_lines(call, times)
