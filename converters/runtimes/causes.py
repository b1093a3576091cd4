"""Cutting each runtime's errors down to their cause. None is for an error from elsewhere."""

from __future__ import annotations

import re

from jaxcross.converters.messages import few
from jaxcross.converters.runtimes.remote.server import RemoteError


def onnxruntime_cause(error: BaseException) -> str | None:
    """An ONNX Runtime error without its codes, C++ signatures and generated node names."""
    text = str(error)
    if "[ONNXRuntimeError]" not in text:
        return None
    for noise in (
        r"\[ONNXRuntimeError\] : \d+ : \w+ : ",
        r"Load model from .*? failed:",
        r"This is an invalid model\. |In Node, .* , Error |Status Message: ",
        r"/onnxruntime_src/\S+ (?:[^()]*\([^()]*\))+?(?: const)?(?: \[with [^\]]*\])? ",
        r" Name:'[^']*'| with name '[^']*'| in node \([^)]*\)|Node \([^)]*\) ",
    ):
        text = re.sub(noise, "", text)
    return few(f"ONNX Runtime: {text}".splitlines())


def litert_cause(error: BaseException) -> str | None:
    """An error of LiteRT without its source files and node numbers."""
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


def micro_cause(error: BaseException) -> str | None:
    """What LiteRT for Microcontrollers printed before it raised an error that names no cause."""
    printed = "\n".join(getattr(error, "__notes__", ())).splitlines()
    if not (isinstance(error, RemoteError) and printed):
        return None
    return few(re.sub(r"\S+\.(?:cc|h):\d+ ", "", line) for line in printed)


def openvino_cause(error: BaseException) -> str | None:
    """An OpenVINO error without its source files and node names."""
    text = str(error)
    if not re.search(r"(Exception from|failed at) src/", text):
        return None
    if listed := re.search(r"No conversion rule found for operations: (.+)", text):
        return f"OpenVINO has no rule for: {listed[1]}"
    text = re.sub(r"(Exception from|Check '.*' failed at) src/\S+", "", text)
    text = re.sub(r"While validating (ONNX )?node '.*'.*:| with name:? '?[^\s']+'?", "", text)
    found = few(text.splitlines())
    return f"OpenVINO: {found}" if found else None


def remote_cause(error: BaseException) -> str | None:
    """The first lines of any error that a runtime in another process sent."""
    return few(str(error).splitlines()) if isinstance(error, RemoteError) else None
