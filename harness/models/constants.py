"""The arrays that `apply` closes over: finding those that look untrained, and replacing them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.converters.jax_compat import as_function
from jaxcross.converters.jax_compat.jaxprs import with_other_constants
from jaxcross.converters.program import Program
from jaxcross.harness.models.fingerprint import digest_arrays
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.untrained import is_untrained_constant
from jaxcross.harness.verdicts.tolerance import Array


@dataclass(frozen=True)
class Constant:
    """Names a closed-over array in every trace of its model.

    Attributes:
        digest: Covers the array's shape, dtype and values.
        ordinal: Tells the array from the equal arrays before it, as one bias of zeros from another.
        words: Describes the array in messages.
    """

    digest: str
    ordinal: int
    words: str

    def __str__(self) -> str:
        return self.words


def untrained_constants(traced: Any) -> dict[Constant, Array]:
    """The arrays of a trace, at any depth, that may be untrained weights."""
    found: dict[Constant, Array] = {}
    _changed(traced, found.__setitem__)
    return found


def replaceable_constants(program: Program, traces: Iterator[Any]) -> dict[Constant, Array]:
    """The untrained constants that are alike at every size, so that all traces replace the same.

    Args:
        traces: At each size that is tried, the example's first.
    """
    found = untrained_constants(next(traces))
    if not (found and program.is_symbolic):
        return found
    symbolic = jax.make_jaxpr(program.apply)(program.weights, *program.input_specs)
    others = map(untrained_constants, (symbolic, *traces))
    unlike = {key.digest for other in others for key in other.keys() ^ found.keys()}
    return {key: array for key, array in found.items() if key.digest not in unlike}


def with_constants(model: FlatModel, constants: Mapping[Constant, Array]) -> FlatModel:
    """The model with other values for some of those arrays. They are still constants in a trace."""
    if not constants:
        return model
    own = {each.name: getattr(model, each.name) for each in fields(model) if each.init}
    return _WithConstants(**own, constants=constants)


@dataclass(frozen=True, eq=False)
class _WithConstants(FlatModel):
    constants: Mapping[Constant, Array] = field(default_factory=dict)

    def apply(self, weights: Sequence[Any], *inputs: Any) -> list[jax.Array]:
        traced = jax.make_jaxpr(lambda *flat: FlatModel.apply(self, *flat))(list(weights), *inputs)
        changed = _changed(traced, lambda key, _: self.constants.get(key))
        return self.flat_outputs(as_function(changed)(*weights, *inputs))


def _changed(traced: Any, change: Callable[[Constant, Array], Array | None]) -> Any:
    """The trace with each untrained array as `change` gives it, unless that gives None."""
    seen = Counter[str]()

    def each(value: Any) -> Any:
        dtype = getattr(value, "dtype", None)
        is_array = isinstance(dtype, np.dtype) and not isinstance(value, jax.Ref | jax.core.Tracer)
        if not (is_array and is_untrained_constant(array := np.asarray(value))):
            return value
        seen[digest := digest_arrays([array])] += 1
        words = f"a closed-over {array.dtype}{list(array.shape)}"
        new = change(Constant(digest, seen[digest], words), array)
        if new is None:
            return value
        with jax.ensure_compile_time_eval():
            return jnp.asarray(new)

    return with_other_constants(traced, each)
