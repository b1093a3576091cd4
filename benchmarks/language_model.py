"""Sets jaxcross's files of SmolLM2 beside those of onnxruntime-genai's builder, and beside JAX.

In an environment of its own, with PyTorch and transformers, for PRECISION in fp32 and int4:

    python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct \\
        -o BUILT/PRECISION -p PRECISION -e cpu --extra_options hf_token=false

Then: python -m benchmarks.language_model BUILT [--recipe RECIPE.toml]
Without BUILT, it gives only the row for JAX.

Tokens are timed in turns, on one thread, from position 128, and each side's cache is updated in
place. The prose is the essay in Python's `heapq`, on which no file is calibrated.
"""

from __future__ import annotations

import argparse
import heapq
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import log_softmax
from tabulate import tabulate

import jaxcross
from benchmarks.measure import in_turns
from jaxcross.converters.backends import ONNX_RUNTIME
from jaxcross.converters.folders import size_of
from jaxcross.converters.registry import new_converter
from jaxcross.harness.models.entries import Model
from jaxcross.harness.tasks.timing import JaxSession
from jaxcross.harness.zoo.pretrained import hub, smollm2

POSITION, TURNS, STRETCHES = 128, 100, 4


class Theirs:
    """The builder's file, with past and present in one buffer, as onnxruntime-genai runs it."""

    def __init__(self, folder: Path) -> None:
        ort = ONNX_RUNTIME.load()
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        self.size = sum(file.stat().st_size for file in folder.glob("model.onnx*"))
        self._graph = ort.InferenceSession(folder / "model.onnx", options)
        self._binding, self._caches, self._seen = self._graph.io_binding(), [], 0
        self._binding.bind_output("logits")
        for name in (x.name for x in self._graph.get_inputs() if x.name.startswith("past")):
            x = np.zeros((1, smollm2.KEY_HEADS, smollm2.LENGTH, smollm2.DEPTH), np.float32)
            place = "cpu", 0, x.dtype, x.shape, x.ctypes.data
            self._binding.bind_input(name, *place)
            self._binding.bind_output(name.replace("past_key_values", "present"), *place)
            self._caches.append(x)

    def reset(self) -> None:
        self._seen = 0

    def call(self, entry: str, inputs: Sequence[Any]) -> list[Any]:
        self._seen += len(inputs[0])
        ids, mask = inputs[0][None].astype(np.int64), np.ones((1, self._seen), np.int64)
        self._binding.bind_cpu_input("input_ids", ids)
        self._binding.bind_cpu_input("attention_mask", mask)
        self._binding.bind_output("logits")
        self._graph.run_with_iobinding(self._binding)
        return [self._binding.get_outputs()[0].numpy()[0]]


def _scores(session: Any, texts: Sequence[Any]) -> Any:
    """Log-probabilities of the token after each."""
    logits = []
    for text in texts:
        session.reset()
        logits.append(np.array(session.call("prefill", [text])[0]))
    return log_softmax(np.concatenate(logits), axis=-1)


def _rows(built: Path | None, recipe: str | None, scratch: Path) -> Iterator[list[str]]:
    harness, prose = smollm2.build(), " ".join(heapq.__about__.split())
    ids = np.array(hub.load_tokenizer(smollm2.REPOSITORY)(prose), np.int32)
    texts = ids[: STRETCHES * smollm2.LENGTH].reshape(STRETCHES, -1)
    jax: Any = JaxSession(Model.of(harness))
    jax.size, own = sum(x.nbytes for x in Model.of(harness).weights), _scores(jax, texts)

    def row(title: str, column: str, theirs: Any, **options: Any) -> list[str]:
        converter: Any = new_converter(column)
        format_, precision = converter.column.format.name, converter.column.precision
        folder = Path(tempfile.mkdtemp(dir=scratch))
        path = folder / ("model" if format_ == "onnx" else "model.tflite")
        options |= {"format": format_, "precision": precision and precision.name}
        jaxcross.export(harness, path, check=False, **options)
        if format_ == "litert":  # The file holds what a folder has beside it.
            (folder / "state.json").write_bytes(_metadata(path))
        both = converter.load_stateful(path if path.is_dir() else folder), theirs
        scores = [_scores(session, texts) for session in both]
        figures = [
            [f"{size / 1e6:.1f}" for size in (size_of(folder), theirs.size)],
            [f"{np.mean(y.argmax(1) == own.argmax(1)):.1%}" for y in scores],
            [f"{abs(np.mean((np.exp(own) * (own - y)).sum(1))):.3f}" for y in scores],
        ]
        for session in both:
            session.reset()
            session.call("prefill", [ids[:POSITION]])
            session.call("decode", [ids[:1]])
        calls = (lambda session=session: session.call("decode", [ids[:1]]) for session in both)
        *times, ratio = in_turns(next(calls), next(calls), TURNS)
        return [title, *(" / ".join(pair) for pair in (*figures, times)), ratio]

    yield row("`litert` / JAX", "litert", jax)
    if built is None:
        return
    yield row("`onnx` / the builder's float32", "onnx", Theirs(built / "fp32"))
    yield row("`onnx+int4` / the builder's int4", "onnx+int4", Theirs(built / "int4"))
    if recipe:
        yield row("The same, searched", "onnx+int4", Theirs(built / "int4"), recipe=recipe)


def _metadata(path: Path) -> bytes:
    from ai_edge_litert import schema_py_generated as schema

    model = schema.Model.GetRootAs(path.read_bytes())
    return bytes(model.Buffers(model.Metadata(0).Buffer()).DataAsNumpy())


def main() -> None:
    """Prints the table."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("built", type=Path, nargs="?", help="the folder with fp32/ and int4/")
    parser.add_argument("--recipe", help="one that a search found for onnx+int4")
    given = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])  # JAX has no other way to one thread.
    with tempfile.TemporaryDirectory() as scratch:
        table = list(_rows(given.built, given.recipe, Path(scratch)))
    headers = ["Ours / theirs", "MB", "Top-1", "KL", "ms a token", "Time ratio"]
    print(tabulate(table, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
