"""Running a `.tflite` file in ai-edge-litert."""

from __future__ import annotations

import mmap
import re
from pathlib import Path
from typing import Any

from jaxcross.converters.backends import LITERT
from jaxcross.converters.base import Arrays, NoRuntimeError, Runner
from jaxcross.converters.messages import few
from jaxcross.converters.signature import SIGNATURE, Names

MODEL_FILE = "model.tflite"


def load(path: Path, threads: int, numbered: bool) -> Runner:
    """Loads the default signature, whose tensors are in order unless they are `numbered`."""
    import numpy as np
    from ai_edge_litert import schema_py_generated as schema

    with path.open("rb") as file:
        model = schema.Model.GetRootAs(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    if ops := _flex_ops(model):
        raise NoRuntimeError(
            "The model needs the Flex delegate, which ai-edge-litert does not have, for: "
            + ", ".join(ops)
        )
    listed = schema.SignatureDefT.InitFromObj(model.SignatureDefs(0))
    sides = [
        [entry.name.decode() for entry in side or ()] for side in (listed.inputs, listed.outputs)
    ]
    names = Names() if numbered else Names(*sides)
    interpreter = LITERT.load().Interpreter(str(path), num_threads=threads)
    serve = interpreter.get_signature_runner(SIGNATURE)

    def run(inputs: Arrays) -> Arrays:
        input_names, output_names = names.filled(len(inputs), len(sides[1]))
        try:
            outputs = serve(**dict(zip(input_names, inputs, strict=True)))
        except ValueError as error:
            # The model has run, but the Python interpreter cannot read a tensor with no elements.
            found = serve.get_output_details()
            if "Invalid tensor size" not in str(error) or all(
                x["shape"].all() for x in found.values()
            ):
                raise
            outputs = {
                name: interpreter.get_tensor(x["index"])
                if x["shape"].all()
                else np.zeros(x["shape"], x["dtype"])
                for name, x in found.items()
            }
        return [outputs[name] for name in output_names]

    return run


def _flex_ops(model: Any) -> list[str]:
    """The TensorFlow ops that a model leaves to the Flex delegate."""
    codes = (model.OperatorCodes(i).CustomCode() for i in range(model.OperatorCodesLength()))
    return sorted({code[4:].decode() for code in codes if code and code.startswith(b"Flex")})


def cause(error: BaseException) -> str | None:
    """An error of the interpreter, without its source files and node numbers."""
    text = str(error)
    if failed := re.search(r"Node number \d+ \((\w+)\) failed to (\w+)", text):
        detail = few([re.sub(r"(?<!\S)\S+\.(?:cc|h):\d+ ", "", text[: failed.start()])]) or ""
        return f"LiteRT failed to {failed[2]} {failed[1]}. {detail}".strip()
    return None
