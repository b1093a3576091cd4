"""Profiles a `.tflite` file with LiteRT's profiler, which only its C API offers.

XNNPACK reports its kernels under numbers of its own, which lead to no operator of the file. So the
profiler runs a copy that has a marker after each operator, and the time between two is taken.
"""

from __future__ import annotations

import contextlib
import ctypes
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ai_edge_litert
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from jaxcross.converters.columns.profilers.calls import ProfiledCall, repetitions
from jaxcross.converters.exporters.litert import editing, file
from jaxcross.converters.loaders.litert import MODEL_FILE
from jaxcross.converters.placement import FileOp
from jaxcross.converters.runtimes import litert_files

_OPS = schema.BuiltinOperator
# Without the second, XNNPACK would move operators past the markers.
_OPTIONS = b"enable_profiling = true\ndisable_delegate_clustering = true\n"
_CPU = _HOST_MEMORY = _FOR_WRITING = 1
_OPERATOR_EVENT = 2
# The dtypes in the order of `LiteRtElementType`.
_ELEMENT_TYPES = (
    *("", "float32", "int32", "uint8", "int64", "", "bool", "int16", "complex64", "int8"),
    *("float16", "float64", "complex128", "uint64", "", "", "uint32", "uint16"),
)
# The fields of `ProfiledEventData` that are read.
_EVENT = np.dtype(
    {
        "names": ["type", "start", "node", "subgraph"],
        "formats": ["i4", "i8", "i8", "i8"],
        "offsets": [8, 16, 80, 88],
        "itemsize": 104,
    }
)
_KEEP = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)  # Python frees the options.


def profile(call: ProfiledCall) -> Iterator[tuple[FileOp, list[int]]]:
    """Yields each operator that ran, with its times."""
    model = litert_files.opened(call.folder / MODEL_FILE)
    ops = list(litert_files.operators_by_subgraph(model))
    times = defaultdict[tuple[int, int], list[int]](list)
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as handles:
        _write_marked(model, call, path := Path(scratch, MODEL_FILE))
        for events in _record(_LiteRtLibrary(handles), path, call):
            last = 0
            for _, start, node, subgraph in events[events["type"] == _OPERATOR_EVENT].tolist():
                if node % 2 == 0 and node <= 2 * len(ops[subgraph]):
                    if node and last:
                        times[subgraph, node // 2 - 1].append(start - last)
                    last = start
    return ((ops[subgraph][index], each) for (subgraph, index), each in times.items())


def _write_marked(model: Any, call: ProfiledCall, path: Path) -> None:
    """Writes a copy with only the call's signature, and markers at the even places.

    The copy's outputs are a number and the caches, so no output's size need be known beforehand.
    """
    table = schema.ModelT.InitFromObj(model)
    codes = editing.codes_of(table)

    def unary(graph: Any, code: int, x: int) -> Any:
        graph.tensors.append(schema.TensorT([], schema.TensorType.INT32, name="marker"))
        return schema.OperatorT(editing.index_of(table, code), [x], [len(graph.tensors) - 1])

    for graph in table.subgraphs:
        ops, graph.operators = graph.operators or (), [unary(graph, _OPS.RANK, 0)]
        for op in ops:
            # Reading a result keeps it alive. XNNPACK unpacks weights once only if no marker does.
            is_weight = graph.tensors[op.inputs[0]].buffer
            unpacks = is_weight and codes[op.opcodeIndex] == _OPS.DEQUANTIZE
            graph.operators += op, unary(graph, _OPS.RANK, 0 if unpacks else op.outputs[0])
    signature = next(x for x in table.signatureDefs if x.signatureKey.decode() == call.entry)
    main, named = table.subgraphs[signature.subgraphIndex], {y.name: y for y in signature.outputs}
    main.operators.append(unary(main, _OPS.NEG, len(main.tensors) - 1))
    number = schema.TensorMapT("marker", len(main.tensors) - 1)
    signature.outputs = [number, *(named[name.encode()] for name in call.in_place)]
    main.outputs, table.signatureDefs = [y.tensorIndex for y in signature.outputs], [signature]
    mapped = np.frombuffer(model._tab.Bytes, np.uint8)
    weights = [mapped[x.offset :][: x.size] if x.data is None else x.data for x in table.buffers]
    file.save(table, weights, path)


def _record(lib: _LiteRtLibrary, path: Path, call: ProfiledCall) -> Iterator[NDArray[Any]]:
    """Makes the calls, and yields the events of each."""
    c, size = lib.functions, ctypes.c_size_t
    env = lib.new(c.LiteRtCreateEnvironment, 0, None, free=c.LiteRtDestroyEnvironment)
    model = lib.new(c.LiteRtCreateModelFromFile, env, bytes(path), free=c.LiteRtDestroyModel)
    options = lib.new(c.LiteRtCreateOptions, free=c.LiteRtDestroyOptions)
    profiling = lib.new(c.LiteRtCreateOpaqueOptions, b"runtime_options_string", _OPTIONS, _KEEP)
    _checked(c.LiteRtAddOpaqueOptions, options, profiling)
    _checked(c.LiteRtSetOptionsHardwareAccelerators, options, _CPU)
    compiled = lib.new(
        c.LiteRtCreateCompiledModel, env, model, options, free=c.LiteRtDestroyCompiledModel
    )
    profiler = lib.new(c.LiteRtCompiledModelGetProfiler, compiled)
    inputs = [lib.buffer(env, x) for x in call.tensors]
    outputs = [
        lib.buffer(env, np.zeros((), np.int32)),
        *(inputs[i] for i in call.in_place.values()),
    ]
    sides = [x for h in (inputs, outputs) for x in (size(len(h)), (ctypes.c_void_p * len(h))(*h))]
    for _ in repetitions():
        _checked(c.LiteRtStartProfiler, profiler)
        _checked(c.LiteRtRunCompiledModel, compiled, size(0), *sides)
        _checked(c.LiteRtGetNumProfilerEvents, profiler, ctypes.byref(count := ctypes.c_int()))
        events = np.zeros(2 * count.value, _EVENT)  # A later release's events may be larger.
        _checked(c.LiteRtGetProfilerEvents, profiler, count, events.ctypes)
        if events[count.value :].view(np.uint8).any():
            raise RuntimeError("This release of LiteRT has another form of profiler events.")
        yield events


class _LiteRtLibrary:
    """LiteRT's C API. What it creates is freed when `handles` closes."""

    def __init__(self, handles: contextlib.ExitStack) -> None:
        (path,) = Path(ai_edge_litert.__file__).parent.glob("libLiteRt.*")
        self.functions, self._handles = ctypes.CDLL(str(path)), handles

    def new(self, create: Any, *arguments: Any, free: Any = None) -> ctypes.c_void_p:
        """Calls a function that gives a handle through its last argument."""
        _checked(create, *arguments, ctypes.byref(handle := ctypes.c_void_p()))
        if free:
            self._handles.callback(free, handle)
        return handle

    def buffer(self, env: ctypes.c_void_p, x: NDArray[Any]) -> ctypes.c_void_p:
        """Makes a tensor buffer with a copy of an array."""
        c, address = self.functions, ctypes.c_void_p()
        kind = (ctypes.c_int32 * 18)(_ELEMENT_TYPES.index(x.dtype.name), x.ndim, *x.shape)
        arguments = env, _HOST_MEMORY, kind, ctypes.c_size_t(x.nbytes)
        made = self.new(
            c.LiteRtCreateManagedTensorBuffer, *arguments, free=c.LiteRtDestroyTensorBuffer
        )
        _checked(c.LiteRtLockTensorBuffer, made, ctypes.byref(address), _FOR_WRITING)
        ctypes.memmove(address, x.ctypes.data, x.nbytes)
        _checked(c.LiteRtUnlockTensorBuffer, made)
        return made


def _checked(function: Any, *arguments: Any) -> None:
    if status := function(*arguments):
        raise RuntimeError(f"{function.__name__} failed with the status {status}.")
