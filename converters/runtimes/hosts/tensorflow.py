"""TensorFlow in the worker's own process."""

from __future__ import annotations

import contextlib
import sys
from dataclasses import dataclass

from jaxcross.converters.backends import JAX, TENSORFLOW
from jaxcross.converters.loaders import tensorflow
from jaxcross.converters.loaders.session import Loader, Settings
from jaxcross.converters.runtimes.hosts.worker import InWorker

_KERAS_OPTIMIZERS = "keras.src.optimizers"


@dataclass(frozen=True)
class InTensorFlow(InWorker):
    """Imports TensorFlow after JAX, and sizes its thread pools, which a process can do once."""

    loader: Loader = tensorflow

    def boot(self, settings: Settings) -> None:
        JAX.load()
        _import_without_keras()
        threading = TENSORFLOW.load().config.threading
        with contextlib.suppress(RuntimeError):
            threading.set_intra_op_parallelism_threads(settings.threads or 0)
            threading.set_inter_op_parallelism_threads(1)


def _import_without_keras() -> None:
    """Imports TensorFlow with Keras hidden from it, which saves a third of the time.

    `tf.keras` still imports Keras when it is first used.
    """
    if "keras" in sys.modules:
        return
    sys.modules[_KERAS_OPTIMIZERS] = None  # type: ignore[assignment]
    try:
        TENSORFLOW.load()
    finally:
        del sys.modules[_KERAS_OPTIMIZERS]
