"""The error along a model's layers."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

from jaxcross.harness.explain.search.draft import place
from jaxcross.harness.explain.search.prober import Prober
from jaxcross.harness.explain.search.trail import Place

_MOST_LAYERS = 48
_FEWEST_MODULES = 4


async def layer_errors(prober: Prober, scope: Place) -> list[tuple[str, float]]:
    """Converts a scope with the result of each layer as an output, and measures them all.

    A layer is a module or, in a model that has few of those, an operation.
    """
    culprits, whole = scope.culprits(scope.everything), scope.cut(scope.everything)
    varying = [index for index in scope.everything if scope.recording.operations[index].varies]
    runs = itertools.groupby(varying, lambda index: culprits[index].module)
    names = {max(run): module for module, run in runs if module}
    if len(names) < _FEWEST_MODULES:
        names = {index: place(culprits[index]) for index in varying}
    watched = sorted(list(names)[:: -math.ceil(len(names) / _MOST_LAYERS) or -1])
    probed = await prober.probe(replace(whole, watched=tuple(watched)))
    return [(names[index], error) for index, error in zip(watched, probed.errors, strict=False)]
