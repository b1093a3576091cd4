"""Sets jaxcross's int8 files of pretrained models beside those of other quantisers.

    pip install --no-deps ai-edge-quantizer==0.10.0 immutabledict litert-lm-builder
    python -m benchmarks.quantised [--recipe RESNET_RECIPE.toml]

ai-edge-quantizer pins an older LiteRT, hence `--no-deps`. Each peer is calibrated on the batches
that ours is. Files are timed in turns, on one thread, and a ratio is the median over the turns.
"""

from __future__ import annotations

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tabulate import tabulate

import jaxcross
from benchmarks.exports import folded_resnet
from benchmarks.measure import in_turns
from jaxcross.converters.backends import ONNX_RUNTIME
from jaxcross.converters.loaders import litert, onnxruntime
from jaxcross.converters.loaders.session import Settings
from jaxcross.harness.models import entries
from jaxcross.harness.models.example import Row
from jaxcross.harness.models.model import Dims
from jaxcross.harness.tasks.unchecked import calibrated
from jaxcross.harness.zoo.pretrained import hub, minilm, resnet18

Batch = Sequence[Any]
Run = Callable[[Batch], Any]


class Model:
    """A model at batch 1, with JAX's outputs on inputs that no file is calibrated on."""

    def __init__(self, harness: Any, shape: tuple[int, ...], count: int, folder: Path) -> None:
        rng, dims = np.random.default_rng(1), Dims({}, [shape])
        self.batches = [harness.sample(rng, dims) for _ in range(count)]
        self.harness, self.folder = harness, folder
        apply = jax.jit(harness.apply)
        self.expected = np.concatenate([apply(harness.variables, *xs) for xs in self.batches])

    def ours(self, suffix: str, shapes: list[str], **options: Any) -> Path:
        """Our file, in a folder of its own."""
        path = Path(tempfile.mkdtemp(dir=self.folder), f"model{suffix}")
        jaxcross.export(self.harness, path, polymorphic_shapes=shapes, check=False, **options)
        return path

    def calibration(self, shapes: list[str]) -> list[Batch]:
        """The batches on which ours is calibrated."""
        flat = entries.Model.of(self.harness)
        program = flat.program(Row("model", "model", tuple(shapes)))
        return [batch for _, batch in calibrated(flat, program, None, self.folder).calibration()]

    def row(self, title: str, turns: int, *files: tuple[Path, Run]) -> list[object]:
        """Ours beside theirs."""
        outputs = [np.concatenate([run(xs) for xs in self.batches]) for _, run in files]
        own, norm = self.expected, np.linalg.norm
        figures = [
            [f"{path.stat().st_size / 1e6:.2f}" for path, _ in files],
            [f"{20 * np.log10(norm(own) / norm(y - own)):.1f}" for y in outputs],
            [
                f"{np.mean((y * own).sum(1) / norm(y, axis=1) / norm(own, axis=1)):.4f}"
                for y in outputs
            ],
            [f"{np.mean(y.argmax(1) == own.argmax(1)):.1%}" for y in outputs],
        ]
        (_, ours), (_, theirs), xs = *files, self.batches[0]
        *times, ratio = in_turns(lambda: ours(xs), lambda: theirs(xs), turns)
        return [title, *(" / ".join(pair) for pair in (*figures, times)), ratio]


def _loaded(path: Path, before: Callable[[Batch], Batch] = list) -> tuple[Path, Run]:
    run = (onnxruntime if path.suffix == ".onnx" else litert).load(path.parent, Settings(threads=1))
    return path, lambda xs: run(list(before(xs)))[0]


def _xenova(folder: Path) -> tuple[Path, Run]:
    path = folder / "xenova/model.onnx"
    path.parent.mkdir()
    path.symlink_to(hub.download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    _, states = _loaded(path, lambda xs: [x.astype(np.int64) for x in (*xs, 0 * xs[0])])

    def pooled(xs: Batch) -> Any:  # Their file stops before this.
        sums = (states(xs) * xs[1][..., None]).sum(1)
        return sums / np.linalg.norm(sums, axis=-1, keepdims=True)

    return path, pooled


def _channels_first(xs: Batch) -> Batch:
    return [xs[0].transpose(0, 3, 1, 2).copy()]


def _quantize_static(model: Model, shapes: list[str]) -> Path:
    ONNX_RUNTIME.load()
    from onnxruntime import quantization as q

    feeds = ({"images": _channels_first(xs)[0]} for xs in model.calibration(shapes))
    reader = type("Reader", (q.CalibrationDataReader,), {"get_next": lambda _: next(feeds, None)})
    folded, path = model.folder / "folded.onnx", model.folder / "static/model.onnx"
    path.parent.mkdir()
    folded_resnet(jax.device_get(model.harness.variables), folded)
    q.quantize_static(folded, path, reader(), per_channel=True, activation_type=q.QuantType.QUInt8)
    return path


def _ai_edge(model: Model, shapes: list[str], static: bool) -> Path:
    from ai_edge_quantizer import quantizer, recipe

    source = model.ours(".tflite", shapes)
    tool = quantizer.Quantizer(str(source))
    tool.load_quantization_recipe(recipe.static_wi8_ai8() if static else recipe.dynamic_wi8_afp32())
    found = None
    if static:
        for op in ("INPUT", "OUTPUT"):
            tool.update_quantization_recipe(".*", op, algorithm_key="no_quantize")
        batches = [{"images": x[None]} for (xs,) in model.calibration(shapes) for x in xs]
        found = tool.calibrate({"serving_default": batches})
    path = source.parent / "theirs" / litert.MODEL_FILE
    path.parent.mkdir()
    path.write_bytes(tool.quantize(found).quantized_model)
    return path


def _rows(folder: Path, turns: int, recipe: str | None) -> Iterator[list[object]]:
    model, shapes = Model(minilm.build(), (1, 128), 100, folder), ["(b, t)"] * 2
    ours = _loaded(model.ours(".onnx", shapes, precision="int8"))
    yield model.row("MiniLM, ONNX / Xenova's", turns, ours, _xenova(folder))
    ours = _loaded(model.ours(".tflite", shapes, precision="int8"))
    theirs = _loaded(_ai_edge(model, shapes, static=False))
    yield model.row("MiniLM, LiteRT / ai-edge-quantizer, dynamic", turns, ours, theirs)

    model, shapes = Model(resnet18.build(), (1, 224, 224, 3), 500, folder), ["(b, ...)"]
    theirs = _loaded(_quantize_static(model, shapes), _channels_first)
    for title, given in {"": {}, **({", searched": {"recipe": recipe}} if recipe else {})}.items():
        path = model.ours(".onnx", shapes, precision="int8", channels_first=True, **given)
        ours = _loaded(path, _channels_first)
        yield model.row(f"ResNet-18, ONNX{title} / quantize_static", turns, ours, theirs)
    for mode in ("static", "dynamic"):
        chosen = "auto" if mode == "static" else mode
        ours = _loaded(model.ours(".tflite", shapes, precision="int8", mode=chosen))
        theirs = _loaded(_ai_edge(model, shapes, static=mode == "static"))
        yield model.row(f"ResNet-18, LiteRT / ai-edge-quantizer, {mode}", turns, ours, theirs)


def main() -> None:
    """Prints the table."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--turns", type=int, default=200, help="default: %(default)s")
    parser.add_argument("--recipe", help="one that a search found for ResNet-18 in onnx+int8")
    given = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with tempfile.TemporaryDirectory() as folder:
        table = list(_rows(Path(folder), given.turns, given.recipe))
    headers = ["Ours / theirs", "MB", "dB", "Cosine", "Top-1", "ms", "Time ratio"]
    print(tabulate(table, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
