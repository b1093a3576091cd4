"""Runs a SavedModel in TensorFlow, on the CPU."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence, Sized
from pathlib import Path
from typing import Any

from .layout import SIGNATURE
from .session import FileSession, Settings

MODEL_FILE = "saved_model.pb"
REQUIREMENTS = {"tensorflow": ">="}
# A SavedModel does not keep the order of its tensors' names, so this file in it does.
NAMES_FILE = "assets.extra/names.json"
_DEVICE = "/CPU:0"  # XLA's part of a model runs nowhere else, and a GPU rounds otherwise.


def load(folder: Path, settings: Settings) -> FileSession:
    """Opens a SavedModel, whose signatures are the entry points."""
    return SavedModelSession(folder, settings)


class SavedModelSession(FileSession):
    """Runs on the thread pools of the process, which TensorFlow sizes only once.

    For another number of threads it loads the model as TensorFlow Serving does, in a session of
    its own. Those threads need TF_OVERRIDE_GLOBAL_THREADPOOL, before TensorFlow first runs.
    """

    def __init__(self, folder: Path, settings: Settings) -> None:
        import tensorflow as tf

        super().__init__(folder)
        self._names = {name: (x.inputs, x.outputs) for name, x in self.layout.entries.items()}
        if (folder / NAMES_FILE).exists():
            listed = json.loads((folder / NAMES_FILE).read_text())
            self._names[SIGNATURE] = listed["inputs"], listed["outputs"]
        self._serving: Any = None
        if settings.threads in (None, tf.config.threading.get_intra_op_parallelism_threads() or 1):
            with tf.device(_DEVICE):
                self._model = tf.saved_model.load(str(folder))
            return
        os.environ.setdefault("TF_OVERRIDE_GLOBAL_THREADPOOL", "1")
        v1 = tf.compat.v1
        config = v1.ConfigProto(
            intra_op_parallelism_threads=settings.threads,
            inter_op_parallelism_threads=settings.threads,
            use_per_session_threads=True,
        )
        self._serving = v1.Session(graph=v1.Graph(), config=config)
        with self._serving.graph.as_default():
            self._model = v1.saved_model.load(self._serving, ["serve"], str(folder))

    def execute(self, entry: str, tensors: list[Any]) -> Sequence[Any]:
        import tensorflow as tf

        inputs, outputs = self._names[entry]
        feed = dict(zip(inputs or _numbered("input", tensors), tensors))
        if self._serving:
            signature = self._model.signature_def[entry]
            names = outputs or _numbered("output", signature.outputs)
            fed = {signature.inputs[name].name: x for name, x in feed.items()}
            return list(self._serving.run([signature.outputs[name].name for name in names], fed))
        with tf.device(_DEVICE):
            found = self._model.signatures[entry](**{n: tf.constant(x) for n, x in feed.items()})
        return [found[name].numpy() for name in outputs or _numbered("output", found)]


def _numbered(side: str, tensors: Sized) -> list[str]:
    """The names of tensors that the artifact does not list."""
    return [f"{side}_{index}" for index in range(len(tensors))]
