"""Cuts a back end's error down to its cause, so that the same cause gives the same message."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterable

MAX_CAUSES = 4
MAX_WIDTH = 300


def scrub(text: str) -> str:
    """Removes what differs from run to run: temporary folders and addresses."""
    text = re.sub(rf"{re.escape(tempfile.gettempdir())}(?:/[^\s/'\"]+)*/", "", text)
    return re.sub(r"(?: at)? 0x[0-9a-f]{6,}", "", text)


def few(causes: Iterable[str]) -> str | None:
    """The first few distinct causes, one to a line. None if there is none."""
    lines = dict.fromkeys(" ".join(scrub(cause).split()) for cause in causes if cause.strip())
    cut = [line if len(line) <= MAX_WIDTH else line[: MAX_WIDTH - 3] + "..." for line in lines]
    return "\n".join(cut[:MAX_CAUSES]) or None


def mlir_causes(text: str) -> list[str]:
    """The errors among pages of MLIR diagnostics, without their operands, shapes and locations."""
    causes = []
    for line in re.findall(r"\berror: (.+)$", text, re.MULTILINE):
        cause = re.sub(r"^loc\(.*?\): ", "", line)
        if illegal := re.match(r"failed to legalize operation ('[^']+')", cause):
            cause = f"failed to legalize {illegal[1]}"
            if target := re.search(r'call_target_name = [^"]*"([^"]+)"', line):
                cause += f" to {target[1]}"
            if re.search(r"<[\dx]*\?", line):
                cause += " with a symbolic shape"
        elif shaped := re.match(r"('[^']+' op \w+) #\d+ must be statically shaped", cause):
            cause = f"{shaped[1]} must be statically shaped"
        elif re.search(r"failed while converting|legalization failed|VHLO to v", cause):
            continue  # These only repeat that something above went wrong.
        causes.append(cause)
    return causes


def tensorflow_cause(error: BaseException) -> str | None:
    """The cause of a TensorFlow runtime error, without its stack and node names."""
    if not type(error).__module__.startswith("tensorflow.python.framework.errors"):
        return None
    text = re.sub(r"\[\[.*\]\]|\[Op:[^\]]*\]|\{\{[^}]*\}\}", "", str(error))
    lines = [line for line in text.splitlines() if line.strip()]
    noise = r'\s*(File "|Graph execution error|Detected at node|<stack traces unavailable>)'
    return few(line for line in lines if not re.match(noise, line))
