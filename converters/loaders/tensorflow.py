"""Runs a SavedModel in TensorFlow, on the CPU."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .layout import SIGNATURE, Layout
from .session import FileSession, Settings

MODEL_FILE = "saved_model.pb"
REQUIREMENTS = {"tensorflow": ">="}
# A SavedModel does not keep the order of its tensors' names, so this file in it does.
NAMES_FILE = "assets.extra/names.json"
_DEVICE = "/CPU:0"  # XLA's part of a model runs nowhere else, and a GPU rounds otherwise.


def import_runtime(settings: Settings) -> Any:
    """Imports TensorFlow."""
    import tensorflow

    return tensorflow


def load(folder: Path, settings: Settings) -> FileSession:
    """Opens a SavedModel, whose signatures are the entry points."""
    pool = import_runtime(settings).config.threading.get_intra_op_parallelism_threads() or 1
    if settings.threads in (None, pool):
        return SavedModelSession(folder, settings)
    return ServingSession(folder, settings)


class SavedModelSession(FileSession):
    """Runs on the thread pools of the process, which TensorFlow sizes only once."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__(folder)
        self._tf = tf = import_runtime(settings)
        self._names = _listed_names(folder, self.layout)
        with tf.device(_DEVICE):
            self._model = tf.saved_model.load(str(folder))

    def execute(self, entry: str, tensors: list[Any]) -> Sequence[Any]:
        tf, serve = self._tf, self._model.signatures[entry]
        inputs, outputs = self._names.get(entry) or _numbered(tensors, serve.structured_outputs)
        with tf.device(_DEVICE):
            found = serve(**dict(zip(inputs, map(tf.constant, tensors))))
        return [found[name].numpy() for name in outputs]


class ServingSession(FileSession):
    """Loads as TensorFlow Serving does. Its own threads need TF_OVERRIDE_GLOBAL_THREADPOOL."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__(folder)
        self._names, v1 = _listed_names(folder, self.layout), import_runtime(settings).compat.v1
        config = v1.ConfigProto(
            intra_op_parallelism_threads=settings.threads,
            inter_op_parallelism_threads=settings.threads,
            use_per_session_threads=True,
        )
        self._session = v1.Session(graph=v1.Graph(), config=config)
        with self._session.graph.as_default():
            loaded = v1.saved_model.load(self._session, ["serve"], str(folder))
        self._signatures = loaded.signature_def

    def execute(self, entry: str, tensors: list[Any]) -> Sequence[Any]:
        signature = self._signatures[entry]
        inputs, outputs = self._names.get(entry) or _numbered(tensors, signature.outputs)
        feed = {signature.inputs[name].name: x for name, x in zip(inputs, tensors)}
        return list(self._session.run([signature.outputs[name].name for name in outputs], feed))


def _listed_names(folder: Path, layout: Layout) -> dict[str, tuple[Sequence[str], Sequence[str]]]:
    """The names of each entry point's inputs and outputs, in order. Empty if they are numbered."""
    if not layout.is_plain:
        return {name: (entry.inputs, entry.outputs) for name, entry in layout.entries.items()}
    if not (folder / NAMES_FILE).exists():
        return {}
    listed = json.loads((folder / NAMES_FILE).read_text())
    return {SIGNATURE: (listed["inputs"], listed["outputs"])}


def _numbered(inputs: Any, outputs: Any) -> tuple[list[str], list[str]]:
    return [f"input_{i}" for i in range(len(inputs))], [f"output_{i}" for i in range(len(outputs))]
