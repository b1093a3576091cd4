"""Sets jaxcross's ONNX files of pretrained models beside the best others of the same weights.

    python -m benchmarks.exports
    python -m benchmarks.exports --converting

Files are timed in turns, on one thread, and a ratio is the median over the turns. With
`--converting`, each model is converted in a new process, and the time and memory are printed.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from tabulate import tabulate

import jaxcross
from benchmarks.measure import in_turns
from jaxcross.converters.backends import ONNX, ONNX_RUNTIME
from jaxcross.converters.registry import new_converter
from jaxcross.harness.catalog.registry import examples
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.zoo.pretrained import hub, minilm, resnet18

_MODELS = ("pretrained/minilm", "pretrained/resnet18", "pretrained/distilgpt2")


def _session(path: Path, feed: dict[str, Any]) -> Callable[[], Any]:
    ort = ONNX_RUNTIME.load()
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(path, options)
    return lambda: session.run(None, feed)[0]


def folded_resnet(variables: Any, path: Path) -> None:
    """ResNet-18 as PyTorch exports it: channels first, with each batch norm in its convolution."""
    onnx = ONNX.load()
    nodes, weights = [], []

    def add(op: str, *inputs: Any, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else f"w{len(nodes)}_{i}" for i, x in enumerate(inputs)]
        arrays = ((np.asarray(x), n) for x, n in zip(inputs, names, strict=True) if x is not n)
        weights.extend(onnx.numpy_helper.from_array(x, name) for x, name in arrays)
        nodes.append(onnx.helper.make_node(op, names, [f"t{len(nodes)}"], **attributes))
        return f"t{len(nodes) - 1}"

    def conv(x: str, params: Any, stats: Any, name: str, norm: str, stride: int) -> str:
        kernel, given = params[name]["kernel"], params[norm] | stats[norm]
        scale = given["scale"] / np.sqrt(given["var"] + 1e-5)
        folded = (kernel * scale).transpose(3, 2, 0, 1), given["bias"] - given["mean"] * scale
        return add("Conv", x, *folded, strides=[stride] * 2, pads=[len(kernel) // 2] * 4)

    params, stats = variables["params"], variables["batch_stats"]
    x = add("Relu", conv("images", params, stats, "conv1", "bn1", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for name in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        block, stride = (params[name], stats[name]), 1 + ("downsample.0" in params[name])
        y = conv(add("Relu", conv(x, *block, "conv1", "bn1", stride)), *block, "conv2", "bn2", 1)
        x = conv(x, *block, "downsample.0", "downsample.1", 2) if stride > 1 else x
        x = add("Relu", add("Add", y, x))
    rows = add("Flatten", add("GlobalAveragePool", x))
    y = add("Gemm", rows, params["fc"]["kernel"], params["fc"]["bias"])
    ends = zip(("images", y), (["b", 3, 224, 224], ["b", 1000]), strict=True)
    first, last = (onnx.helper.make_tensor_value_info(name, 1, shape) for name, shape in ends)
    graph = onnx.helper.make_graph(nodes, "resnet", [first], [last], weights)
    imports = [onnx.helper.make_opsetid("", 17)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=imports, ir_version=8), path)


def _rows(folder: Path, opsets: list[int], turns: int) -> Iterator[list[object]]:
    def compare(name: str, harness: Any, feed: Any, theirs: Path, run: Any, **given: Any) -> Any:
        for opset in opsets:
            path = folder / "ours.onnx"
            jaxcross.export(harness, path, check=False, opset=opset, **given)
            ours = _session(path, feed)
            np.testing.assert_allclose(ours(), run(), atol=1e-3)
            sizes = (f"{file.stat().st_size / 1e6:.2f}" for file in (path, theirs))
            yield [name, opset, *sizes, *in_turns(ours, run, turns)]

    harness, theirs = minilm.build(), hub.download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    prose = hub.load_tokenizer(minilm.REPOSITORY)(hub.PROSE) * 2
    for batch, length in ((1, 16), (1, 128), (8, 128)):
        ids, mask = minilm.as_inputs([prose] * batch, length)
        wide = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        states = _session(theirs, {name: x.astype(np.int64) for name, x in wide.items()})

        def pooled(states: Callable[[], Any] = states) -> Any:  # Their file stops before this.
            sums = states().sum(1)
            return sums / np.linalg.norm(sums, axis=-1, keepdims=True)

        feed, name = {"ids": ids, "mask": mask}, f"MiniLM, {batch} x {length} tokens"
        yield from compare(name, harness, feed, theirs, pooled, polymorphic_shapes=["(b, t)"] * 2)

    harness, theirs = resnet18.build(), folder / "folded.onnx"
    folded_resnet(jax.device_get(harness.variables), theirs)
    feed = {"images": harness.inputs[0][:1].transpose(0, 3, 1, 2).copy()}
    given = {"polymorphic_shapes": ["(b, ...)"], "channels_first": True}
    yield from compare("ResNet-18", harness, feed, theirs, _session(theirs, feed), **given)


def _convert(example: str, column: str) -> None:
    """Prints the seconds of one conversion, and the memory that it adds over the weights'."""
    converter, registered = new_converter(column), examples()[example]
    converter.start()
    model = FlatModel.of(registered.build())
    jax.block_until_ready(model.weights)
    process, done = psutil.Process(), threading.Event()
    held = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.002):
            held.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        converter.convert(model.program(registered.rows()[0]), Path(folder))
        seconds = time.perf_counter() - started
    done.set()
    print(f"{seconds:.1f} s, {(max(held) - held[0]) / sum(w.nbytes for w in model.weights):.2f}")


def main() -> None:
    """Prints the table."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--turns", type=int, default=60, help="default: %(default)s")
    parser.add_argument("--opsets", default="20", help="with commas between; default: %(default)s")
    parser.add_argument("--converting", action="store_true")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if given.one:
        _convert(*given.one)
    elif given.converting:
        columns, command = (
            ("onnx", "litert", "tfjs"),
            [sys.executable, "-m", __spec__.name, "--one"],
        )
        rows = [
            [name, *(subprocess.check_output([*command, name, c], text=True) for c in columns)]
            for name in _MODELS
        ]
        print(tabulate(rows, ["Time, and memory over weights", *columns], "github"))
    else:
        with tempfile.TemporaryDirectory() as folder:
            table = list(_rows(Path(folder), list(map(int, given.opsets.split(","))), given.turns))
        headers = [
            "Model",
            "Opset",
            "Ours (MB)",
            "Theirs (MB)",
            "Ours (ms)",
            "Theirs (ms)",
            "Ratio",
        ]
        print(tabulate(table, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
