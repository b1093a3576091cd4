"""Importing the graph converter of the `tensorflowjs` package."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from types import ModuleType

from jaxcross.converters.backends import TENSORFLOW, Backend

_CONVERTER = "tensorflowjs.converters.tf_saved_model_conversion_v2"
_PACKAGES = ("tensorflowjs", "tensorflowjs.converters")
_UNUSED = ("tensorflow_decision_forests", "tensorflow_hub")


class _Tensorflowjs(Backend):
    """tensorflowjs 4.22 imports Keras 2, TF Hub and Decision Forests, which would drag TensorFlow
    back to 2.19 and which its graph converter never calls. So that module alone is imported,
    among empty stand-ins, and `sys.modules` is then put back as it was.
    """

    @functools.cache  # noqa: B019 (there is one instance)
    def load(self) -> ModuleType:
        if _CONVERTER in sys.modules or self.missing():
            return super().load()
        TENSORFLOW.load()
        before = {name: sys.modules.pop(name) for name in _borrowed_names()}
        try:
            sys.modules.update({name: ModuleType(name) for name in _UNUSED})
            for name in _PACKAGES:  # Made without running their `__init__.py`.
                if spec := importlib.util.find_spec(name):
                    sys.modules[name] = importlib.util.module_from_spec(spec)
            return super().load()
        finally:
            for name in _borrowed_names():
                del sys.modules[name]
            sys.modules.update(before)


def _borrowed_names() -> list[str]:
    return [n for n in sys.modules if n in _UNUSED or n.partition(".")[0] == "tensorflowjs"]


TENSORFLOWJS = _Tensorflowjs(
    _CONVERTER,
    "tensorflowjs",
    "pip install importlib-resources six && pip install --no-deps tensorflowjs==4.22.0",
)
