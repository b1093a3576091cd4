"""Running a model in JAX."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.jax_compat import spec
from jaxcross.converters.jax_compat.plain_values import low_level, without_references
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.jaxprs.compiling import jit_for
from jaxcross.harness.models.jaxprs.uses import Use, uses_of
from jaxcross.harness.models.jaxprs.watched import Location, Sighting, Watcher
from jaxcross.harness.tracebacks import describe

_ENDLESS = 2**31 - 1


class AnalysisError(Exception):
    """jaxcross failed to read or to watch a trace, which is no fault of the model's."""


class JaxFunction:
    """A function under `jax.jit`, traced afresh, with what its trace tells at each size."""

    def __init__(self, model: FlatModel) -> None:
        self.model = model
        self._apply = lambda weights, *inputs: model.apply(weights, *inputs)
        self._tracer = jax.jit(self._apply)
        self._calls: dict[object, Any] = {}
        self._watchers: dict[object, Watcher | Exception] = {}

    def run(self, inputs: Sequence[Any], weights: Sequence[Any] | None = None) -> Arrays:
        """The outputs, with the model's own weights or with others."""
        arguments = list(weights or self.model.weights), *inputs
        if (shapes := tuple(map(np.shape, inputs))) not in self._calls:
            self._calls[shapes] = jit_for(self._tracer.trace(*arguments).jaxpr, self._apply)
        return [np.asarray(y) for y in self._calls[shapes](*arguments)]

    def traced(self, shapes: Sequence[tuple[int, ...]]) -> Any:
        """The jaxpr at these shapes. It takes the weights, and then the inputs."""
        pairs = zip(shapes, self.model.inputs, strict=True)
        specs = [spec(shape, x.dtype) for shape, x in pairs]
        return self._tracer.trace(list(self.model.weights), *specs).jaxpr

    def uses(self, shapes: Sequence[tuple[int, ...]], like: Arrays) -> list[Use]:
        """What the program does with each input at these shapes. May raise `AnalysisError`."""
        traced = self.traced(shapes)
        try:
            return uses_of(_on_values(traced), like)
        except Exception as error:
            raise AnalysisError(describe(error)) from error

    def branches(self) -> list[Location]:
        """The bodies that run or not, as the inputs decide. May raise `AnalysisError`."""
        return self._watcher(self.model.inputs).branches

    def watch(
        self, inputs: Arrays, most_steps: int = _ENDLESS, weights: Sequence[Any] | None = None
    ) -> Sighting:
        """What happens on these inputs. May raise `AnalysisError`."""
        return self._watcher(inputs)([*(weights or self.model.weights), *inputs], most_steps)

    def _watcher(self, inputs: Arrays) -> Watcher:
        shapes = tuple(x.shape for x in inputs)
        if shapes not in self._watchers:
            traced = self.traced(shapes)
            try:
                self._watchers[shapes] = Watcher(_on_values(traced), len(self.model.weights))
            except Exception as error:
                self._watchers[shapes] = error
        if isinstance(watcher := self._watchers[shapes], Exception):
            raise AnalysisError(describe(watcher)) from watcher
        return watcher


def _on_values(traced: Any) -> Any:
    """The trace with gathers and scatters in the place of what reads and writes a reference."""
    return without_references(low_level(traced))
