"""The search's steps: round better, rank the layers, and keep the fewest in more bits."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from jaxcross.converters.quantising.layers import Layer
from jaxcross.converters.quantising.quantiser import Quantiser
from jaxcross.converters.quantising.recipe import LayerPrecision, Recipe
from jaxcross.harness.tasks.search.bench import Bench, SearchTimeoutError, TriedRecipe
from jaxcross.harness.workers.child import say
from jaxcross.reports.words import count

_PAYS = 0.95  # A way of rounding is kept if it brings the error below this share.
_RANKING_BATCHES, _RANKING_SHARE = 8, 0.5  # Ranking takes this share of the time that is left.
# The precisions above each column's, the cheapest first.
_ABOVE = {
    LayerPrecision.INT4: (LayerPrecision.INT8, LayerPrecision.FP16),
    LayerPrecision.FP16: (LayerPrecision.FLOAT32,),
}
_ABOVE_INT8 = (LayerPrecision.WEIGHTS, LayerPrecision.FP16)


@dataclass
class Search:
    """A search for a recipe, with what it has learnt.

    Attributes:
        fits: Whether a file is small enough.
        errors: For each layer, the error when it alone is quantised.
    """

    bench: Bench
    quantiser: Quantiser
    fits: Callable[[TriedRecipe], bool]
    errors: dict[Layer, float] = field(default_factory=dict)
    cut_short: bool = False

    def run(self, start: Recipe) -> None:
        """Fills `bench.tried`. What `start` says of layers stays."""
        try:
            best = self._rounded(start)
            named = start.precisions([layer.name for layer in self.quantiser.layers])
            free = [
                layer
                for layer, choice in self.quantiser.choices(start).items()
                if layer.name not in named and choice.precision is not LayerPrecision.FLOAT32
            ]
            self._rank(best.recipe, free)
            if not self.bench.meets(best) and self.fits(best):
                self._raise(best.recipe)
        except SearchTimeoutError:
            self.cut_short = True

    def best(self) -> TriedRecipe:
        """The smallest that meets the limit, with the fewest layers kept, or else the closest."""
        fitting = list(filter(self.fits, self.bench.tried))
        if good := list(filter(self.bench.meets, fitting)):
            least = min(each.size for each in good)
            near = (each for each in good if each.size <= 1.005 * least)
            return min(near, key=lambda each: (len(each.recipe.layers), each.distance))
        if fitting:
            return min(fitting, key=lambda each: each.distance)
        return min(self.bench.tried, key=lambda each: each.size)

    def _rounded(self, start: Recipe) -> TriedRecipe:
        best = self.bench.run("as it is", start)
        for way in vars(start.rounding) if self.quantiser.rounds else ():
            on = not getattr(best.recipe.rounding, way)
            recipe = replace(best.recipe, rounding=replace(best.recipe.rounding, **{way: on}))
            other = self.bench.run(f"{'with' if on else 'no'} {way.replace('_', ' ')}", recipe)
            best = other if other.distance < _PAYS * best.distance else best
        return best

    def _rank(self, recipe: Recipe, layers: Sequence[Layer]) -> None:
        """Measures each layer's error. Where time is short, neighbours are measured together."""
        end = time.monotonic() + _RANKING_SHARE * self.bench.seconds_left
        # Arrays that no layer multiplies by are kept in float16, which costs next to nothing.
        left = [
            x
            for x in layers
            if x.kind != "array" or self.quantiser.precision is LayerPrecision.FP16
        ]
        say(f"Search: measuring the error of {count(len(left), 'layer')}, one at a time.")
        floats, size = {layer.name: LayerPrecision.FLOAT32 for layer in self.quantiser.layers}, 1
        while left:
            started, group, left = time.monotonic(), left[:size], left[size:]
            others = {n: p for n, p in floats.items() if all(n != x.name for x in group)}
            error = self.bench.distance(replace(recipe, layers=others), _RANKING_BATCHES)
            self.errors |= dict.fromkeys(group, max(error, 0) / len(group))
            now = time.monotonic()
            size = math.ceil(len(left) / max(1, (end - now) / (now - started)))

    def _raise(self, recipe: Recipe) -> None:
        by_bytes = self.quantiser.precision is LayerPrecision.INT4
        order = sorted(
            self.errors, key=lambda x: -self.errors[x] / (x.weights.size if by_bytes else 1)
        )
        levels = _ABOVE.get(self.quantiser.precision, _ABOVE_INT8)
        levels = levels if self.quantiser.rounds else levels[-1:]
        for level in levels:
            if found := self._fewest(recipe, order, level):
                self._thin(found, recipe, levels)
                return

    def _fewest(
        self, recipe: Recipe, order: Sequence[Layer], level: LayerPrecision
    ) -> TriedRecipe | None:
        """The shortest start of the order that meets the limit in this precision, if one does."""
        low, high, found, size = 0, len(order) + 1, None, 1
        while low + 1 < high:
            kept = {layer.name: level for layer in order[:size]}
            title = f"{count(size, 'layer')} in {level}"
            tried = self.bench.run(title, replace(recipe, layers={**recipe.layers, **kept}))
            if self.bench.meets(tried) or not self.fits(tried):
                high, found = size, tried if self.fits(tried) else found
            else:
                low = size
            size = min(3 * low, len(order)) if high > len(order) else (low + high) // 2
        return found

    def _thin(self, best: TriedRecipe, start: Recipe, levels: Sequence[LayerPrecision]) -> None:
        """Lets each layer that was kept go down again, the largest first, while there is time."""
        kept = [
            x for x in self.errors if x.name in best.recipe.layers and x.name not in start.layers
        ]
        with contextlib.suppress(SearchTimeoutError):
            for layer in sorted(kept, key=lambda x: -x.weights.size):
                others = {n: p for n, p in best.recipe.layers.items() if n != layer.name}
                lower = levels[: levels.index(best.recipe.layers[layer.name])]
                for layers in (others, *(others | {layer.name: level} for level in lower)):
                    title = (
                        f"{layer.name} down to {layers.get(layer.name, self.quantiser.precision)}"
                    )
                    tried = self.bench.run(title, replace(best.recipe, layers=layers))
                    if self.bench.meets(tried):
                        best = tried
                        break
