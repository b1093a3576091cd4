"""Small networks in a lossy column, and what their files hold."""

from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.converters.backends import ONNX, ONNX_RUNTIME
from jaxcross.converters.quantising.recipe import Recipe, Recipes
from tests.converters.lowering.support import run_jax
from tests.converters.programs import floats, loaded, program_of, started


def weights(*shape, seed=0):
    return floats(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[:-1])))


def conv(x, kernel, stride=1, groups=1):
    numbers = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), "SAME", dimension_numbers=numbers, feature_group_count=groups
    )


def drawn(*shape, scale=1.0):
    return lambda seed: [scale * floats(*shape, seed=seed)]


class Case:
    """`fn(*weights, *inputs)`, calibrated on `draw(seed)` and run on another draw."""

    def __init__(self, fn, arrays, draw, shapes=None, **fields):
        self.inputs = draw(99)
        fields.setdefault("calibration", lambda: [draw(seed) for seed in range(10, 18)])
        self.program = program_of(
            lambda *xs: [fn(*map(jnp.asarray, xs))], self.inputs, arrays, shapes, **fields
        )
        self.expected = self.in_jax(*self.inputs)

    def in_jax(self, *inputs):
        """One compilation, where running op by op would take one for each op."""
        return run_jax(self.program.apply, [self.program.weights, *inputs])[0]

    def run(self, name, folder, recipe=None, **settings):
        """The signal-to-noise ratio in the column. Its summary and output stay on the case."""
        self.column = started(name, recipe=Recipes("", (recipe or Recipe(),)), **settings)
        folder.mkdir(exist_ok=True)
        with loaded(self.column, self.program, folder) as run:
            (self.found,) = run(self.inputs)
        self.summary = self.column.summary
        self.size = sum(file.stat().st_size for file in folder.iterdir())
        assert self.found.dtype == self.expected.dtype
        return snr_db(self.expected, self.found)


def snr_db(expected, found):
    return 20 * np.log10(np.linalg.norm(expected) / (np.linalg.norm(found - expected) + 1e-30))


def kernels(folder):
    """ONNX Runtime's optimised ops, or LiteRT's with the dtypes of two operands."""
    if (folder / "model.onnx").exists():
        ort = ONNX_RUNTIME.load()
        options = ort.SessionOptions()
        options.optimized_model_filepath = str(folder.parent / "optimised.onnx")
        options.log_severity_level = 3
        ort.InferenceSession(folder / "model.onnx", options)
        graph = ONNX.load().load(options.optimized_model_filepath).graph
        return Counter(node.op_type for node in graph.node)
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf((folder / "model.tflite").read_bytes(), 0)
    ops, types = (
        {v: k for k, v in vars(e).items()} for e in (schema.BuiltinOperator, schema.TensorType)
    )
    return Counter(
        " ".join(
            [ops[model.operatorCodes[op.opcodeIndex].builtinCode]]
            + [types[graph.tensors[x].type].lower() for x in op.inputs[:2]]
        )
        for graph in model.subgraphs
        for op in graph.operators
    )
