"""Converting to LiteRT's format and running it, for every `jax2tflite*` column."""

from __future__ import annotations

import abc
import re
import tempfile
from pathlib import Path
from typing import Any

from jaxcross.converters.backends import JAX, LITERT, TENSORFLOW
from jaxcross.converters.base import Arrays, NoRuntimeError, Runner
from jaxcross.converters.messages import few, mlir_causes
from jaxcross.converters.program import Program, input_name, output_name
from jaxcross.converters.saved_model import SIGNATURE, TensorFlowConverter
from jaxcross.converters.weights import check_weight_size

MODEL_FILE = "model.tflite"


class LiteRtConverter(TensorFlowConverter):
    """Passes a SavedModel to `TFLiteConverter` and runs the result in ai-edge-litert."""

    requires = (JAX, TENSORFLOW, LITERT)
    package_template = "litert"

    @abc.abstractmethod
    def save(self, program: Program, folder: Path, artifact_dir: Path) -> None:
        """Writes the SavedModel to convert into `folder`."""

    def configure(self, converter: Any, program: Program) -> None:
        """Changes the settings of the `TFLiteConverter`."""

    def finish(self, content: bytes) -> bytes:
        """Changes the converted file before it is written."""
        return content

    def convert(self, program: Program, artifact_dir: Path) -> None:
        check_weight_size(program, "the TensorFlow graph that `TFLiteConverter` reads")
        tf = TENSORFLOW.load()
        # Only `from_saved_model` keeps the signature, and outputs have no dependable order.
        with tempfile.TemporaryDirectory() as folder:
            self.save(program, Path(folder), artifact_dir)
            converter = tf.lite.TFLiteConverter.from_saved_model(folder)
            self.configure(converter, program)
            (artifact_dir / MODEL_FILE).write_bytes(self.finish(converter.convert()))

    def load(self, artifact_dir: Path) -> Runner:
        content = (artifact_dir / MODEL_FILE).read_bytes()
        if ops := flex_ops(content):
            raise NoRuntimeError(
                "The model needs the Flex delegate, which ai-edge-litert does not have, for: "
                + ", ".join(ops)
            )
        interpreter = LITERT.load().Interpreter(model_content=content, num_threads=self.threads)
        serve = interpreter.get_signature_runner(SIGNATURE)

        def run(inputs: Arrays) -> Arrays:
            outputs = serve(**{input_name(index): x for index, x in enumerate(inputs)})
            return [outputs[output_name(index)] for index in range(len(outputs))]

        return run

    def summarize(self, error: BaseException) -> str | None:
        return _cause(str(error)) or super().summarize(error)


def flex_ops(content: bytes) -> list[str]:
    """The TensorFlow ops that a `.tflite` file leaves to the Flex delegate."""
    from ai_edge_litert import schema_py_generated as schema

    model = schema.Model.GetRootAs(content)
    codes = (model.OperatorCodes(i).CustomCode() for i in range(model.OperatorCodesLength()))
    return sorted({code[4:].decode() for code in codes if code and code.startswith(b"Flex")})


def _cause(text: str) -> str | None:
    """Finds the cause in an error of `TFLiteConverter` or of the interpreter."""
    if listed := re.findall(r"^(?:TF Select|Custom) ops: (.+)$", text, re.MULTILINE):
        ops = sorted({op.strip() for line in listed for op in line.split(",")})
        return f"LiteRT has no built-in op for: {', '.join(ops)}"
    if failed := re.search(r"Node number \d+ \((\w+)\) failed to (\w+)", text):
        detail = few([re.sub(r"(?<!\S)\S+\.(?:cc|h):\d+ ", "", text[: failed.start()])]) or ""
        return f"LiteRT failed to {failed[2]} {failed[1]}. {detail}".strip()
    causes = few(mlir_causes(text))
    return f"TFLiteConverter: {causes}" if causes else None
