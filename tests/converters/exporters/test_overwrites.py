"""The repair of `.tflite` files that LiteRT would run wrongly."""

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from jaxcross.converters.exporters.litert import file, overwrites


def _repaired(content):
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    overwrites.prevent(model)
    return bytes(file.packed(model))


def _ops(content):
    return schema.Model.GetRootAs(content).Subgraphs(0).OperatorsLength()


def _converted(fn):
    function = tf.function(fn, autograph=False).get_concrete_function(tf.TensorSpec([3], tf.int32))
    return tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module()).convert()


def _run(content, x):
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=plain)
    return interpreter.get_signature_runner()(x=x)["output_0"]


def _sorted(x):
    kept = tf.maximum(x, 0) * 3 + [0, 1, 2]
    return tf.gather(kept, tf.math.top_k(-1 - tf.reshape(kept, (1, 3)), 3)[1])


def test_a_tensor_in_use_is_no_longer_overwritten():
    content, x = _converted(_sorted), np.array([5, 0, 2], np.int32)
    assert _run(content, x).tolist() != [[1, 8, 15]], "LiteRT is mended: remove the repair."
    assert _run(_repaired(content), x).tolist() == [[1, 8, 15]]


def test_a_file_that_is_not_at_risk_stays_as_it_is():
    content = _converted(lambda x: x * x + 1)
    assert _ops(_repaired(content)) == _ops(content)
