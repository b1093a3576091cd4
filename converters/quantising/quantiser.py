"""Makes a quantised graph from a float graph and a recipe. One quantiser serves many recipes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxcross.converters.ir.graph import Array, Block, Node, Subfunction, Value
from jaxcross.converters.ir.ops.quantised import Grid
from jaxcross.converters.quantising import accounting, boundary, regions
from jaxcross.converters.quantising.abilities import Abilities
from jaxcross.converters.quantising.applying import QuantisationPlan, apply
from jaxcross.converters.quantising.choosing import Choice, choose, snapped
from jaxcross.converters.quantising.equalising import equalise
from jaxcross.converters.quantising.layers import Layer, find_layers
from jaxcross.converters.quantising.moments import Moments
from jaxcross.converters.quantising.packing import Packed, pack
from jaxcross.converters.quantising.recipe import LayerPrecision, Recipe, RecipeError, Rounding
from jaxcross.converters.quantising.smoothing import Smoothing, choose_smoothing
from jaxcross.converters.quantising.statistics import Channels, Feed, Statistics, calibrate
from jaxcross.converters.quantising.summary import Summary, WiderLayer

_INT8 = {LayerPrecision.STATIC, LayerPrecision.DYNAMIC, LayerPrecision.WEIGHTS}
_FLOATS = {LayerPrecision.FP16, LayerPrecision.FLOAT32}
_FEWEST_FOR_STATIC = 512
# By default, compensation covers convolutions with at most `_NARROW` weights per output, and only
# if those have at most `_QUICK` weights in all.
_NARROW, _QUICK = 1600, 2**24
_NOT_UNPACKED = Choice(LayerPrecision.FLOAT32, "the runtime has no kernel that reads it narrower")
_SMOOTHED = (LayerPrecision.DYNAMIC, LayerPrecision.INT4)


@dataclass(frozen=True)
class Calibration:
    """The graph's entry points, and the batches on which to calibrate them.

    `is_real` is false for randomly drawn batches, whose means say nothing about real data.
    """

    parts: Sequence[Subfunction]
    batches: Callable[[], Iterable[Feed]]
    is_real: bool = True


@dataclass(frozen=True)
class Quantised:
    """A graph, with the grids of those inputs and outputs that are integers."""

    block: Block
    summary: Summary
    saved_bytes: int
    inputs: Mapping[int, Grid] = field(default_factory=dict)
    outputs: Mapping[int, Grid] = field(default_factory=dict)


class Quantiser:
    """Quantises one graph. It calibrates on first need, and caches each rounded layer.

    Args:
        precision: The precision of the layers that the recipe does not name.
        integers: Whether inputs, outputs and every op that can be are integers.
        paths: The path of each of the model's arrays, from which layers are named.
    """

    def __init__(
        self,
        block: Block,
        abilities: Abilities,
        precision: LayerPrecision,
        calibration: Calibration,
        integers: bool = False,
        paths: Sequence[tuple[str, Any]] = (),
    ) -> None:
        self.block, self.precision, self.layers = block, precision, find_layers(block, paths)
        self._abilities, self._calibration, self._integers = abilities, calibration, integers
        self._paths = paths
        self._statistics = Statistics()
        self._packed: dict[Hashable, Packed] = {}
        self._smoothings: dict[Hashable, Smoothing] = {}

    @property
    def rounds(self) -> bool:
        """Whether a recipe's way of rounding makes a difference."""
        return self._abilities.levels is not None and self.precision is not LayerPrecision.FP16

    def for_rounding(self, rounding: Rounding) -> Quantiser:
        """The quantiser to use with this rounding: with smoothing, one of the equalised graph."""
        has_grids = self._abilities.levels and self.precision in (
            LayerPrecision.INT8,
            LayerPrecision.STATIC,
        )
        return self._equalised if rounding.smoothing and has_grids else self

    @functools.cached_property
    def _equalised(self) -> Quantiser:
        block = equalise(self.block, self._calibration.batches())
        settings = self._abilities, self.precision, self._calibration, self._integers, self._paths
        return self if block is self.block else Quantiser(block, *settings)

    def choices(self, recipe: Recipe) -> dict[Layer, Choice]:
        """The precision that each layer would get."""
        asked, choices = recipe.precisions([layer.name for layer in self.layers]), {}
        self._calibrate(self._needs_ranges(asked), recipe.rounding)
        for layer in self.layers:
            wanted = asked.get(layer.name, self.precision)
            if self.precision is LayerPrecision.FP16 and wanted not in _FLOATS:
                raise RecipeError(
                    f"The recipe asks for {wanted}. That needs an int8 or int4 column."
                )
            forced = self._integers or layer.name in asked
            if wanted is LayerPrecision.INT8 and self._is_tiny and layer.kind == "conv2d":
                wanted = LayerPrecision.DYNAMIC
            choice = choose(layer, wanted, self._abilities, self._statistics, forced)
            if asked.get(layer.name, self.precision) is not self.precision and not choice.reason:
                choice = Choice(choice.precision, "the recipe says so")
            choices[layer] = choice if self._can_store(layer, choice) else _NOT_UNPACKED
        return choices

    def _can_store(self, layer: Layer, choice: Choice) -> bool:
        """Whether the runtime can widen the layer's weights, if it would have to."""
        is_widened = choice.precision is LayerPrecision.FP16 or (
            choice.precision is LayerPrecision.WEIGHTS and layer.kind != "table"
        )
        return self._abilities.unpacks or not is_widened

    def quantise(self, recipe: Recipe) -> Quantised:
        """Quantises by a recipe. Raises `RecipeError` if the recipe is not for this model."""
        choices = self.choices(recipe)  # This calibrates.
        statistics, rounding = self._statistics, recipe.rounding
        precisions = {layer: choice.precision for layer, choice in choices.items()}
        static = {
            n for x, p in precisions.items() if p is LayerPrecision.STATIC for n in x.products
        }
        is_forced = self.precision is LayerPrecision.STATIC and statistics.channels
        if not statistics.batches and (self._integers or is_forced):
            raise ValueError("Static int8 needs calibration inputs, and this row has none.")
        found = regions.find_regions(
            self.block, static, self._abilities, statistics, rounding.clipping, self._integers
        )
        packed = {
            layer: self._pack(layer, precision, rounding, found.grids)
            for layer, precision in precisions.items()
            if precision in {*_INT8, LayerPrecision.INT4} and self._abilities.levels
        }
        plan = QuantisationPlan(self._abilities, precisions, packed, found)
        block = apply(self.block, plan)
        inputs: dict[int, Grid] = {}
        outputs: dict[int, Grid] = {}
        if self._integers:
            ends = boundary.with_integer_ends(block, self.block, self._abilities, statistics)
            block, inputs, outputs = ends
        if self._abilities.moves_conversions:
            block = boundary.pinned(block)
        saved = accounting.constant_bytes(self.block) - accounting.constant_bytes(block)
        return Quantised(block, self._summary(block, plan, choices), saved, inputs, outputs)

    @functools.cached_property
    def _is_tiny(self) -> bool:
        """Whether the operators around static layers would take the bytes that the weights save."""
        is_trained = any(node.op.name == "snap" for node in self.block.walk())
        weights = sum(layer.weights.size for layer in self.layers)
        has_kernel = "conv2d" in self._abilities.dynamic
        return has_kernel and weights < _FEWEST_FOR_STATIC and not is_trained

    def _needs_ranges(self, asked: Mapping[str, LayerPrecision]) -> bool:
        """Whether some op may compute on a grid. A dense layer does only if it is asked to."""
        wanted = ((x.kind, asked.get(x.name, self.precision)) for x in self.layers if x.products)
        return (
            self._integers
            or any(node.op.name == "snap" for node in self.block.walk())
            or any(
                precision is LayerPrecision.STATIC
                or (precision is LayerPrecision.INT8 and kind != "matmul")
                for kind, precision in wanted
            )
        )

    def _calibrate(self, with_ranges: bool, rounding: Rounding) -> None:
        """Measures, in one pass over the batches, what is needed and not yet known."""
        products, known = [n for layer in self.layers for n in layer.products], self._statistics
        if not (self.rounds and (products or self._integers)):
            return
        ranged = set[Value]()
        if with_ranges and not known.histograms:
            ranged = {x for node in products for x in (node.args[0], node.outs[0])}
            ranged.update(regions.ranged_values(self.block, self._integers))
        layers = [] if known.channels else [x for x in self.layers if x.products]
        compensated = [x for x in self._compensated(rounding) if x not in known.moments]
        if layers or ranged or compensated:
            found = calibrate(self.block, layers, ranged, compensated, self._calibration.batches())
            self._statistics = known.merged(found)

    def _compensated(self, rounding: Rounding) -> Collection[Layer]:
        """The layers whose rounding is to compensate for its errors."""
        return self.layers if rounding.compensation else self._compensated_by_default

    @functools.cached_property
    def _compensated_by_default(self) -> Collection[Layer]:
        """Unless a recipe asks for compensation, it needs real batches, and a few seconds at most.

        It covers only convolutions. In dense layers it would overfit the calibration's lengths of
        text.
        """
        windowed = (x for x in self.layers if x.products and x.kind != "matmul")
        narrow = [x for x in windowed if x.shape[1] <= _NARROW]
        is_quick = sum(x.weights.size for x in narrow) <= _QUICK
        return narrow if is_quick and self._calibration.is_real else []

    def _moments_of(self, layer: Layer, rounding: Rounding) -> Moments | None:
        """The second moments of a layer's input, if its rounding compensates and it has any."""
        found = self._statistics.moments.get(layer)
        return found if found and found.count and layer in self._compensated(rounding) else None

    def _pack(
        self, layer: Layer, precision: LayerPrecision, rounding: Rounding, grids: Mapping[Any, Grid]
    ) -> Packed:
        key = layer, precision, rounding
        if key not in self._packed:
            static = precision is LayerPrecision.STATIC
            smoothing = self._smoothing(layer, precision, rounding)
            trusted = self._calibration.is_real or static or smoothing.passes
            inputs = self._ordinary_input(layer) if trusted else None
            corrects = rounding.bias_correction and _can_correct(layer, static, smoothing)
            self._packed[key] = pack(
                layer,
                precision,
                self._abilities,
                smoothing,
                rounding.clipping,
                inputs,
                corrects and inputs is not None,
                self._moments_of(layer, rounding),
                _least_scales(layer.products, grids) if static else 0.0,
            )
        return self._packed[key]

    def _ordinary_input(self, layer: Layer) -> Channels | None:
        """The statistics of a layer's input, if batches reached it with no mask or NaN."""
        inputs = self._statistics.of_input(layer.products[0]) if layer.products else None
        return inputs if inputs and inputs.is_ordinary else None

    def _smoothing(self, layer: Layer, precision: LayerPrecision, rounding: Rounding) -> Smoothing:
        if layer.kind != "matmul" or precision not in _SMOOTHED:
            return Smoothing()
        int4, inputs = precision is LayerPrecision.INT4, self._ordinary_input(layer)
        if not (inputs and rounding.smoothing):
            return Smoothing()
        key = inputs, int4
        if key not in self._smoothings and not any(snapped(n.args[0]) for n in layer.products):
            channels = self._statistics.channels
            peers = [x for x in self.layers if x.products and channels[x.products[0]] is inputs]
            self._smoothings[key] = choose_smoothing(inputs, peers, int4)
        return self._smoothings.get(key, Smoothing())

    def _summary(
        self, block: Block, plan: QuantisationPlan, choices: Mapping[Layer, Choice]
    ) -> Summary:
        statistics = self._statistics
        functions = [(p.of(self.block), statistics.shapes.get(p)) for p in self._calibration.parts]
        kept = tuple(
            WiderLayer(layer.name, str(choice.precision), choice.reason, layer.nodes[0].source.line)
            for layer, choice in choices.items()
            if choice.reason
            and (layer.kind != "array" or choice.precision is LayerPrecision.FLOAT32)
        )
        return Summary(
            accounting.weight_shares(self.block, plan),
            accounting.multiply_add_shares(functions, plan),
            kept,
            statistics.batches if self._integers or self._used_calibration(plan) else 0,
            boundary.float_ops(block) if self._integers else (),
        )

    def _used_calibration(self, plan: QuantisationPlan) -> bool:
        """Whether other calibration batches could give another file."""
        rounded = [p for p in plan.packed.values() if not p.rounded.is_own]
        return (
            plan.regions.is_calibrated
            or any(p.added is not None or p.smoothing.factors is not None for p in rounded)
            or (bool(rounded) and any(x.count for x in self._statistics.moments.values()))
        )


def _can_correct(layer: Layer, static: bool, smoothing: Smoothing) -> bool:
    """Whether the layer has a bias, or is getting one anyway, to take up its mean error."""
    if not layer.products or layer.kind == "conv2d_transpose":
        return False
    return static or len(layer.products[0].args) > 2 or smoothing.shift is not None


def _least_scales(nodes: Sequence[Node], grids: Mapping[Any, Grid]) -> Array | float:
    """The smallest weight scales with which the biases of these nodes still fit 32 bits."""
    limits = [
        abs(node.args[2].const) / (grids[node.args[0]].scale * regions.MOST_BIAS_LEVEL)
        for node in nodes
        if len(node.args) > 2 and node.args[2].const is not None
    ]
    return np.max(limits, 0) if limits else 0.0
