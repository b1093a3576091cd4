"""Profiles an ONNX file with ONNX Runtime's profiler."""

from __future__ import annotations

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from jaxcross.converters.backends import ONNX, ONNX_RUNTIME
from jaxcross.converters.columns.profilers.calls import ProfiledCall, repetitions
from jaxcross.converters.loaders.onnxruntime import MODEL_FILE
from jaxcross.converters.placement import FileOp
from jaxcross.converters.runtimes.onnx_files import nodes_of

# The time of these is that of their bodies, and of the profiler's own work there.
_CONTROL_FLOW = ("If", "Loop", "Scan")
# The log has an event on each line, and may have a million: too many to parse as JSON.
_EVENT = re.compile(r'"dur" *:(\d+).*?"name" *:"(.*?)_kernel_time".*"op_name" *: *"(\w+)"')


def profile(call: ProfiledCall) -> Iterator[tuple[FileOp, list[int]]]:
    """Yields each op that ran, as the runtime has fused it, with its times."""
    times = defaultdict[tuple[str, str], list[int]](list)
    with tempfile.TemporaryDirectory() as scratch, _record(call, scratch).open() as log:
        for event in filter(None, map(_EVENT.search, log)):
            if event[3] not in _CONTROL_FLOW:
                times[event[2], event[3]].append(int(event[1]))
    return with_lines(call, times)


def file_of(call: ProfiledCall) -> Path:
    """The ONNX file of a call's entry point."""
    return call.folder / call.layout.files(MODEL_FILE, "{}.onnx")[call.entry]


def with_lines(
    call: ProfiledCall, times: Mapping[tuple[str, str], list[int]]
) -> Iterator[tuple[FileOp, list[int]]]:
    """Finds the source lines of ops that are given by their name and kind."""
    nodes = nodes_of(ONNX.load().load(file_of(call), load_external_data=False).graph)
    lines = {name: node.doc_string for node in nodes for name in (node.name, *node.output)}
    return ((FileOp(kind, _line(name, lines)), each) for (name, kind), each in times.items())


def _record(call: ProfiledCall, scratch: str) -> Path:
    """Makes the calls, and returns the profiler's log."""
    runtime, path = ONNX_RUNTIME.load(), file_of(call)
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_profiling, options.profile_file_prefix = True, f"{scratch}/profile"
    session = runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    binding, values = session.io_binding(), map(runtime.OrtValue.ortvalue_from_numpy, call.tensors)
    inputs, in_place = list(values), call.in_place
    for x, value in zip(session.get_inputs(), inputs, strict=True):
        binding.bind_ortvalue_input(x.name, value)
    for y in session.get_outputs():
        if y.name in in_place:
            binding.bind_ortvalue_output(y.name, inputs[in_place[y.name]])
        else:
            binding.bind_output(y.name)
    for _ in repetitions():
        session.run_with_iobinding(binding)
    return Path(session.end_profiling())


def _line(name: str, lines: Mapping[str, str]) -> str:
    """Finds an op's source line. A fused op's name starts with that of a node or of a tensor."""
    name = name.removeprefix("fused ")
    return next((lines[name[:n]] for n in range(len(name), 0, -1) if name[:n] in lines), "")
