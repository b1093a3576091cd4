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


def load(folder: Path, threads: int | None = None) -> Runner:
    """Loads a SavedModel's default signature."""
    listed = folder / NAMES_FILE
    names = Names(**json.loads(listed.read_text())) if listed.exists() else Names()
    return load_signatures(folder, {SIGNATURE: names}, threads)[SIGNATURE]


def load_signatures(
    folder: Path, signatures: Mapping[str, Names], threads: int | None = None
) -> dict[str, Runner]:
    """Loads those that are named, on the threads of the process or on another number."""
    tf = TENSORFLOW.load()
    if threads and threads != (tf.config.threading.get_intra_op_parallelism_threads() or 1):
        return _in_session(folder, signatures, threads)
    model = tf.saved_model.load(str(folder))

    def run(signature: str, inputs: Arrays) -> Arrays:
        # `model` stays in this closure: the signature alone does not keep its variables alive.
        serve, names = model.signatures[signature], signatures[signature]
        input_names, output_names = names.filled(len(inputs), len(serve.structured_outputs))
        outputs = serve(**dict(zip(input_names, map(tf.constant, inputs), strict=True)))
        return [outputs[name].numpy() for name in output_names]

    return {signature: functools.partial(run, signature) for signature in signatures}


def _in_session(folder: Path, signatures: Mapping[str, Names], threads: int) -> dict[str, Runner]:
    """Loads it as TensorFlow Serving does. Its own threads need TF_OVERRIDE_GLOBAL_THREADPOOL."""
    v1 = TENSORFLOW.load().compat.v1
    config = v1.ConfigProto(
        intra_op_parallelism_threads=threads,
        inter_op_parallelism_threads=threads,
        use_per_session_threads=True,
    )
    session = v1.Session(graph=v1.Graph(), config=config)
    with session.graph.as_default():
        defined = v1.saved_model.load(session, ["serve"], str(folder)).signature_def

    def run(signature: str, inputs: Arrays) -> Arrays:
        tensors = defined[signature]
        input_names, output_names = signatures[signature].filled(len(inputs), len(tensors.outputs))
        feed = {tensors.inputs[name].name: x for name, x in zip(input_names, inputs, strict=True)}
        return list(session.run([tensors.outputs[name].name for name in output_names], feed))

    return {signature: functools.partial(run, signature) for signature in signatures}
