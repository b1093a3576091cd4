"""Exports SmolLM2 from its forward pass, and runs it in onnxruntime-genai beside that builder's.

In an environment of its own, with PyTorch and transformers, for PRECISION in fp32 and int4:

    python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct \\
        -o BUILT/PRECISION -p PRECISION -e cpu --extra_options hf_token=false

Then: python -m benchmarks.language_model BUILT [--precisions fp32 int4] [--keep FOLDER]

Times are the client's CPU time on one thread, with the two sides in turns. Where a model lies in
memory moves them by several percent, so each side is loaded twice. Tokens are timed from position
128. The prose is the essay in Python's `heapq`, on which no file is calibrated.
"""

from __future__ import annotations

import argparse
import heapq
import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from scipy.special import log_softmax
from tabulate import tabulate

from benchmarks.measure import measure
from jaxcross.converters.registry import new_converter
from jaxcross.harness.zoo.pretrained import hub, smollm2

MAX_LENGTH, PROMPT, POSITION, PASSAGE, PASSAGES = 2048, 512, 128, 256, 4
_SIDES = (0, 1, 1, 0)  # Ours and theirs, in the order in which they are loaded and timed.
_PAUSE = 1  # Seconds, in which the memory of a loaded model is seen.
_BUILD = f"""
import sys, time, jaxcross
from jaxcross.harness.zoo.pretrained import smollm2
model = smollm2.build({MAX_LENGTH})
"""
_EXPORT = """
precision = None if sys.argv[2] == "fp32" else sys.argv[2]
jaxcross.export(model, path=sys.argv[1], format="onnx", precision=precision)
"""


def _export(folder: Path, precision: str) -> str:
    """Exports with the check, and returns what that adds to a program that only loads the model."""
    alone, whole = (
        measure(sys.executable, "-c", code, folder, precision, cwd=folder.parent, memory=True)
        for code in (f"{_BUILD}time.sleep({_PAUSE})", _BUILD + _EXPORT)
    )
    seconds, added = whole.seconds - alone.seconds + _PAUSE, whole.peak_bytes - alone.peak_bytes
    return f"{seconds:.0f} s, {added / 1e9:.2f} GB on top of {alone.peak_bytes / 1e9:.2f}"


def _with_our_length(built: Path, scratch: Path) -> Path:
    """The builder's folder, with a cache as long as ours."""
    folder = Path(shutil.copytree(built, scratch / f"built_{built.name}"))
    config = json.loads((built / "genai_config.json").read_text())
    config["search"]["max_length"] = MAX_LENGTH
    (folder / "genai_config.json").write_text(json.dumps(config))
    return folder


def _scores(session: Any, passages: Any) -> Any:
    """The log-probabilities of the token after each."""
    logits = []
    for passage in passages:
        session.reset()
        logits += [session.call("decode", [token])[0] for token in passage[:, None]]
    return log_softmax(logits, axis=-1)


def _in_turns(
    server: int, sessions: Sequence[Any], work: Callable[[Any], object], turns: int, count: int = 1
) -> str:
    """The mean milliseconds of `work` on each side, `count` times a turn, and their ratio."""
    seconds, process = [0.0, 0.0], psutil.Process(server)
    for side, session in list(zip(_SIDES, sessions, strict=True)) * turns:
        before = sum(process.cpu_times()[:2])
        for _ in range(count):
            work(session)
        seconds[side] += sum(process.cpu_times()[:2]) - before
    ours, theirs = (1000 * each / (2 * turns * count) for each in seconds)
    return f"{ours:.1f} / {theirs:.1f} = {ours / theirs:.2f}"


def compare(folders: Sequence[Path], own: Any = None) -> list[str]:
    """The figures of our folder and the builder's. `own` has JAX's scores, for a lossy file."""
    converters: list[Any] = [new_converter("onnx@genai") for _ in _SIDES]
    sessions = [each.load(folders[side]) for each, side in zip(converters, _SIDES, strict=True)]
    server, ids = converters[0].host.server().process.pid, _prose()
    sizes = (sum(file.stat().st_size for file in f.rglob("model.onnx*")) for f in folders)
    row = [" / ".join(f"{size / 1e6:.1f}" for size in sizes), "", ""]
    if own is not None:
        scores = [_scores(session, ids.reshape(PASSAGES, -1)) for session in sessions[:2]]
        row[1] = " / ".join(f"{np.mean(y.argmax(1) == own.argmax(1)):.1%}" for y in scores)
        row[2] = " / ".join(f"{np.mean((np.exp(own) * (own - y)).sum(1)):.3f}" for y in scores)

    def start(session: Any, length: int) -> None:
        session.reset()
        session.call("prefill", [ids[:length]])

    for session in sessions:
        start(session, POSITION)
    row.append(_in_turns(server, sessions, lambda s: s.call("decode", [ids[:1]]), 12, count=10))
    row.append(_in_turns(server, sessions, lambda s: start(s, PROMPT), 2))
    for converter in converters:
        converter.close()
    return row


def _prose() -> Any:
    ids = hub.load_tokenizer(smollm2.REPOSITORY)(" ".join(heapq.__about__.split()))
    return np.array(ids[: PASSAGES * PASSAGE], np.int32)


def _jax_scores() -> Any:
    model = smollm2.build()
    return log_softmax(np.vstack(model.apply(model.variables, _prose().reshape(PASSAGES, -1))), -1)


def main() -> None:
    """Prints the table."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("built", type=Path, help="the folder with fp32/ and int4/")
    parser.add_argument("--precisions", nargs="+", default=["fp32", "int4"])
    parser.add_argument("--keep", type=Path, help="where to leave our exports")
    given, table = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for precision in given.precisions:
            ours = (given.keep or Path(scratch)).absolute() / precision
            ours.parent.mkdir(parents=True, exist_ok=True)
            cost = _export(ours, precision)
            print(f"Exported {precision}: {cost}", flush=True)
            theirs = _with_our_length(given.built / precision, Path(scratch))
            own = None if precision == "fp32" else _jax_scores()
            table.append([precision, *compare([ours, theirs], own), cost])
    headers = ["Ours / theirs", "MB", "Top-1", "KL", "ms a token", "ms to the first", "Our export"]
    print(tabulate(table, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
