"""Profiles an ONNX file with ONNX Runtime's profiler."""

from __future__ import annotations

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping

from jaxcross.converters.backends import ONNX
from jaxcross.converters.columns.profilers.calls import ProfiledCall, repetitions
from jaxcross.converters.loaders.onnxruntime import MODEL_FILE, OnnxRuntimeSession
from jaxcross.converters.loaders.session import Settings
from jaxcross.converters.placement import FileOp
from jaxcross.converters.runtimes.onnx_files import nodes_of

# The time of these is that of their bodies, and of the profiler's own work there.
_CONTROL_FLOW = ("If", "Loop", "Scan")
# The log has an event on each line, and may have a million: too many to parse as JSON.
_EVENT = re.compile(r'"dur" *:(\d+).*?"name" *:"(.*?)_kernel_time".*"op_name" *: *"(\w+)"')


def profile(call: ProfiledCall) -> Iterator[tuple[FileOp, list[int]]]:
    """Yields each op that ran, as the runtime has fused it, with its times."""
    times = defaultdict[tuple[str, str], list[int]](list)
    with tempfile.TemporaryDirectory() as scratch:
        session = OnnxRuntimeSession(call.folder, Settings(threads=1, profile_dir=scratch))
        for _ in repetitions():
            call.make(session)
        with session.profile_log(call.entry).open() as log:
            for event in filter(None, map(_EVENT.search, log)):
                if event[3] not in _CONTROL_FLOW:
                    times[event[2], event[3]].append(int(event[1]))
    return with_lines(call, times)


def with_lines(
    call: ProfiledCall, times: Mapping[tuple[str, str], list[int]]
) -> Iterator[tuple[FileOp, list[int]]]:
    """Finds the source lines of ops that are given by their name and kind."""
    path = call.folder / call.layout.files(MODEL_FILE, "{}.onnx")[call.entry]
    nodes = nodes_of(ONNX.load().load(path, load_external_data=False).graph)
    lines = {name: node.doc_string for node in nodes for name in (node.name, *node.output)}
    return ((FileOp(kind, _line(name, lines)), each) for (name, kind), each in times.items())


def _line(name: str, lines: Mapping[str, str]) -> str:
    """Finds an op's source line. A fused op's name starts with that of a node or of a tensor."""
    name = name.removeprefix("fused ")
    return next((lines[name[:n]] for n in range(len(name), 0, -1) if name[:n] in lines), "")
