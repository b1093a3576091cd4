"""The targets: which dtypes and kernels each runtime has. Rules supply the rest."""

from jaxcross.converters.plain_tf.targets.litert import LITERT
from jaxcross.converters.plain_tf.targets.onnx import ONNX
from jaxcross.converters.plain_tf.targets.target import Target
from jaxcross.converters.plain_tf.targets.tensorflow import TENSORFLOW
from jaxcross.converters.plain_tf.targets.tfjs import TFJS

TARGETS = {target.name: target for target in (TENSORFLOW, TFJS, LITERT, ONNX)}


def target_named(name: str) -> Target:
    """Finds a target."""
    if name not in TARGETS:
        raise ValueError(f"There is no target {name!r}. Choose from: {', '.join(TARGETS)}.")
    return TARGETS[name]
