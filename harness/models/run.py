"""Running a model in JAX."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.jax_compat import spec
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.jaxprs.uses import Use, uses_of
from jaxcross.harness.models.jaxprs.watched import Place, Sighting, Watcher

_ENDLESS = 2**31 - 1


def jitted(model: FlatModel) -> Callable[[Sequence[Any]], Arrays]:
    """The model under `jax.jit`, traced afresh, from flat inputs to finished flat outputs."""
    return Original(model).run


class Original:
    """A model in JAX, with what its trace tells at each size. JAX has no trace of it yet."""

    def __init__(self, model: FlatModel) -> None:
        self.model = model
        self._call = jax.jit(lambda weights, *inputs: model.apply(weights, *inputs))
        self._watchers: dict[object, Watcher | None] = {}

    def run(self, inputs: Sequence[Any], weights: Sequence[Any] | None = None) -> Arrays:
        """The outputs, with the model's own weights or with others."""
        return [np.asarray(y) for y in self._call(list(weights or self.model.weights), *inputs)]

    def traced(self, shapes: Sequence[tuple[int, ...]]) -> Any:
        """The jaxpr at these shapes. It takes the weights, and then the inputs."""
        pairs = zip(shapes, self.model.inputs, strict=True)
        specs = [spec(shape, x.dtype) for shape, x in pairs]
        return self._call.trace(list(self.model.weights), *specs).jaxpr

    def uses(self, shapes: Sequence[tuple[int, ...]], like: Arrays) -> list[Use]:
        """What the program does with each input at these shapes."""
        traced = self.traced(shapes)
        try:
            return uses_of(traced, like)
        except Exception:  # That is no fault of the model's, whose integers are then kept.
            traceback.print_exc()
            return [Use(opaque=True) for _ in like]

    def branches(self) -> list[Place]:
        """The bodies that run or not, as inputs of the example's shapes decide."""
        watcher = self._watcher(self.model.inputs)
        return watcher.branches if watcher else []

    def watch(
        self, inputs: Arrays, most_steps: int = _ENDLESS, weights: Sequence[Any] | None = None
    ) -> Sighting | None:
        """What happens on these inputs. None if the program cannot be watched."""
        watcher = self._watcher(inputs)
        return watcher([*(weights or self.model.weights), *inputs], most_steps) if watcher else None

    def _watcher(self, inputs: Arrays) -> Watcher | None:
        shapes = tuple(x.shape for x in inputs)
        if shapes not in self._watchers:
            traced = self.traced(shapes)
            try:
                self._watchers[shapes] = Watcher(traced, len(self.model.weights))
            except Exception:  # Likewise.
                traceback.print_exc()
                self._watchers[shapes] = None
        return self._watchers[shapes]
