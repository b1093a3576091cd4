"""Running a SavedModel in TensorFlow."""

from __future__ import annotations

import contextlib
import functools
import json
import sys
from collections.abc import Mapping
from pathlib import Path

from jaxcross.converters.backends import JAX, TENSORFLOW
from jaxcross.converters.base import Arrays, Runner
from jaxcross.converters.signature import NAMES_FILE, SIGNATURE, Names

_KERAS_OPTIMIZERS = "keras.src.optimizers"


def start(threads: int) -> None:
    """Imports TensorFlow, after JAX. It sizes its thread pools once in a process."""
    JAX.load()
    _import_without_keras()
    threading = TENSORFLOW.load().config.threading
    with contextlib.suppress(RuntimeError):
        threading.set_intra_op_parallelism_threads(threads)
        threading.set_inter_op_parallelism_threads(1)


def _import_without_keras() -> None:
    """A third of TensorFlow's import is Keras, which it does without if it cannot have it.

    `tf.keras` still imports Keras when it is first used.
    """
    if "keras" in sys.modules:
        return
    sys.modules[_KERAS_OPTIMIZERS] = None  # type: ignore[assignment]
    try:
        TENSORFLOW.load()
    finally:
        del sys.modules[_KERAS_OPTIMIZERS]


def load(folder: Path) -> Runner:
    """Loads a SavedModel's default signature."""
    listed = folder / NAMES_FILE
    names = Names(**json.loads(listed.read_text())) if listed.exists() else Names()
    return load_signatures(folder, {SIGNATURE: names})[SIGNATURE]


def load_signatures(folder: Path, signatures: Mapping[str, Names]) -> dict[str, Runner]:
    """Loads those that are named."""
    tf = TENSORFLOW.load()
    model = tf.saved_model.load(str(folder))

    def run(signature: str, inputs: Arrays) -> Arrays:
        # `model` stays in this closure: the signature alone does not keep its variables alive.
        serve, names = model.signatures[signature], signatures[signature]
        input_names, output_names = names.filled(len(inputs), len(serve.structured_outputs))
        outputs = serve(**dict(zip(input_names, map(tf.constant, inputs), strict=True)))
        return [outputs[name].numpy() for name in output_names]

    return {signature: functools.partial(run, signature) for signature in signatures}
