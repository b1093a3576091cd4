"""Running a `.tflite` file in ai-edge-litert."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path

from jaxcross.converters.backends import LITERT
from jaxcross.converters.base import NoRuntimeError, Runner
from jaxcross.converters.layout import Layout
from jaxcross.converters.messages import few
from jaxcross.converters.placement import Where
from jaxcross.converters.runtimes import litert_files
from jaxcross.converters.signature import SIGNATURE, Names
from jaxcross.converters.stateful import FileSession

MODEL_FILE = "model.tflite"


class Interpreter:
    """A file that has been loaded."""

    def __init__(self, path: Path, threads: int) -> None:
        model = litert_files.opened(path)
        if ops := litert_files.flex_ops(model):
            raise NoRuntimeError(
                "The model needs the Flex delegate, which ai-edge-litert does not have, for: "
                + ", ".join(ops)
            )
        self._signatures = litert_files.signatures(model)
        self._path, self._threads, self._stands_by = path, threads, False
        self.own = LITERT.load().Interpreter(str(path), num_threads=threads)

    def runner(self, signature: str = SIGNATURE, numbered: bool = False) -> Runner:
        """A function on a signature's tensors, which are in order unless they are `numbered`."""
        from jaxcross.converters.runtimes.side.guest.interpreter import signature_runner

        inputs, outputs = self._signatures[signature].values()
        names = Names() if numbered else Names(inputs, outputs)
        return signature_runner(self.own, signature, *names.filled(len(inputs), len(outputs)))

    def session(self, layout: Layout) -> FileSession:
        """For the entry points of a model with state."""
        from jaxcross.converters.runtimes.litert_buffers import holding

        copying = {name: self.runner(name) for name in layout.entries}
        session, entries = FileSession(layout, copying), dataclasses.asdict(layout)["entries"]
        session.runners = holding(self._path, entries, session.state, copying, self._threads)
        self._stands_by = session.runners is not copying
        return session

    def delegated(self) -> float:
        """XNNPACK's share of the file, once it has run."""
        from jaxcross.converters.runtimes.side.guest.interpreter import delegated

        if not self._stands_by:
            return delegated(self.own)
        other = LITERT.load().Interpreter(str(self._path))  # A `CompiledModel` does not tell.
        other.allocate_tensors()
        return delegated(other)


def where(artifact_dir: Path, interpreter: Interpreter | None = None) -> Where:
    """What the file declares, and XNNPACK's share of it once it has run."""
    oldest = litert_files.oldest_runtime(litert_files.opened(artifact_dir / MODEL_FILE))
    if interpreter is None:
        return Where(oldest_runtime=oldest)
    return Where("XNNPACK", delegated=interpreter.delegated(), oldest_runtime=oldest)


def cause(error: BaseException) -> str | None:
    """An error of the interpreter, without its source files and node numbers."""
    text = str(error)
    if failed := re.search(r"Node number \d+ \((\w+)\) failed to (\w+)", text):
        detail = few([re.sub(r"(?<!\S)\S+\.(?:cc|h):\d+ ", "", text[: failed.start()])]) or ""
        return f"LiteRT failed to {failed[2]} {failed[1]}. {detail}".strip()
    # LiteRT.js and the delegate raise only a place in their source, and print the cause.
    printed = "\n".join(getattr(error, "__notes__", ()))
    if found := re.search(r"Failed to create \S*DelegateKernel\w*: (?:[A-Z_]+: )?(.+)", printed):
        return few([f"LiteRT's GPU delegate cannot compile the model: {found[1]}"])
    if "ERROR: [" in text and (lines := re.findall(r"^ERROR: ([^[\n].*)", printed, re.MULTILINE)):
        return few(f"LiteRT: {line}" for line in lines)
    return None
