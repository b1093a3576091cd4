"""Rewrites a graph with its layers in the precisions that were chosen."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcross.converters.ir.graph import FLOAT32, INT32, Array, Block, Node, Op, Type, Value
from jaxcross.converters.ir.ops.quantised import BLOCK, Grid, nibbles
from jaxcross.converters.passes import tidying
from jaxcross.converters.passes.rewriting import Rewriter
from jaxcross.converters.quantising.abilities import Abilities
from jaxcross.converters.quantising.layers import Layer
from jaxcross.converters.quantising.packing import Packed
from jaxcross.converters.quantising.prequantised import is_prequantised, restored
from jaxcross.converters.quantising.recipe import LayerPrecision
from jaxcross.converters.quantising.regions import MOST_BIAS_LEVEL, Regions, float_operands
from jaxcross.converters.quantising.rounding import keeps_pair_limit
from jaxcross.converters.quantising.smoothing import Smoothing

_HALF = np.dtype(np.float16)


@dataclass(frozen=True)
class QuantisationPlan:
    """Every decision for one quantised graph. `packed` has the layers stored as integers."""

    abilities: Abilities
    precisions: Mapping[Layer, LayerPrecision]
    packed: Mapping[Layer, Packed]
    regions: Regions


def apply(block: Block, plan: QuantisationPlan) -> Block:
    """Builds the quantised graph that a plan describes."""
    return tidying.PRUNE.run(_Applier(plan).rewritten(block))


class _Applier(Rewriter):
    """Applies a plan. Each integer op gets a `dequantise` after it, which the next one skips."""

    def __init__(self, plan: QuantisationPlan) -> None:
        super().__init__()
        self._plan, self._abilities = plan, plan.abilities
        self._layers = {layer.weights: layer for layer in plan.precisions}
        self._stored: dict[Layer, tuple[Value, Value]] = {}
        self._as_used = {
            node: layer
            for layer in plan.packed
            if layer.kind != "stack" and plan.abilities.levels
            for node in layer.nodes
        }
        self._layers_reading = Counter(node.args[0] for node in self._as_used)

    def read(self, old: Value) -> Value:
        layer = self._layers.get(old)
        if layer is None or self._plan.precisions[layer] is LayerPrecision.FLOAT32:
            is_narrow = layer is not None and is_prequantised(old)
            return restored(self, old) if is_narrow else super().read(old)
        if self._plan.precisions[layer] is LayerPrecision.FP16:
            return self._new(
                "unpack", old.type, self._once(layer, lambda: layer.array.astype(_HALF))
            )
        if self._abilities.levels is None:
            grid = Grid.spanning(layer.array.min(), layer.array.max(), np.uint8)
            levels = self._once(layer, lambda: grid.levels(layer.array))
            return self._new("dequantise", old.type, levels, grid=grid)
        if layer.kind == "stack":
            return self._new("unpack", old.type, *self._levels(layer))
        return super().read(old)  # Its readers are replaced whole.

    def step(self, node: Node) -> list[Value] | None:
        if layer := self._as_used.get(self.original):
            is_lookup = node.op.name == "take"
            return [self._lookup(layer, node) if is_lookup else self._product(layer, node)]
        return [self._on_levels(node)] if self.original in self._plan.regions.nodes else None

    def _new(self, name: str, out: Type, *args: Value, **params: Any) -> Value:
        """Adds an op without folding or simplifying it, since that would widen the weights."""
        return self.shared(Op(name, (out,), params), args)[0]

    def _constant(self, array: Array) -> Value:
        return self.dense(array, array.dtype)

    def _once(self, layer: Layer, make: Any) -> Value:
        if layer not in self._stored:
            self._stored[layer] = (self._constant(make()),) * 2
        return self._stored[layer][0]

    def _levels(self, layer: Layer) -> tuple[Value, Value]:
        """The weights as their kernel takes them, and their scales."""
        if layer not in self._stored:
            rounded, precision = self._plan.packed[layer].rounded, self._plan.precisions[layer]
            levels, scales = rounded.levels, rounded.scales
            if precision is LayerPrecision.INT4:
                whole = np.pad(levels, ((0, 0), (0, -levels.shape[1] % BLOCK)))
                halves = (whole + np.int8(self._abilities.int4_offset or 0)).view(np.uint8) & 15
                pairs = halves[:, ::2] | halves[:, 1::2] << 4
                levels, scales = pairs.reshape(len(pairs), -1, BLOCK // 2), scales.astype(_HALF)
            elif layer.kind not in ("matmul", "table"):
                levels, scales = layer.unmatrixed(levels), layer.unmatrixed(scales)
            elif self._is_inputs_first(layer):
                levels, scales = levels.T, scales.T
            self._stored[layer] = self._constant(levels), self._constant(scales)
        return self._stored[layer]

    def _is_inputs_first(self, layer: Layer) -> bool:
        """Whether a matrix is stored as [inputs, outputs]."""
        is_int8 = self._plan.precisions[layer] is not LayerPrecision.INT4
        return layer.kind == "matmul" and is_int8 and not self._abilities.outputs_first

    def _lookup(self, layer: Layer, node: Node) -> Value:
        """Looks up rows of a quantised table, and dequantises only those rows."""
        (levels, scales), width = self._levels(layer), layer.shape[1]
        count = node.args[1].size
        at = self.reshape(node.args[1], (count,))

        def take(table: Value, indices: Value, axis: int = 0) -> Value:
            shape = (*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])
            return self._new("take", Type(shape, table.dtype), table, indices, axis=axis)

        def cast(x: Value, dtype: Any) -> Value:
            return self._new("cast", Type(x.shape, dtype), x)

        assert scales.const is not None
        if scales.dtype == FLOAT32 and not layer.products:
            with np.errstate(over="ignore"):
                halved = scales.const.astype(_HALF)
            scales = self._constant(halved) if (halved == scales.const).all() else scales
        if scales.dtype == _HALF:
            scales = self._new("unpack", Type(scales.shape, FLOAT32), scales)
        axis = int(self._is_inputs_first(layer))
        rows, steps = take(levels, at, axis), take(scales, at, axis)
        if self._plan.precisions[layer] is not LayerPrecision.INT4:
            y = self.each("mul", cast(rows, FLOAT32), steps)
            y = self.transpose(y, (1, 0)) if axis else y
            factors = self._plan.packed[layer].smoothing.factors
            return self.reshape(self._smoothed(y, Smoothing(None, factors)), node.op.shape)
        pairs = take(self._constant(nibbles(self._abilities.int4_offset or 0)), cast(rows, INT32))
        blocks = steps.shape[1]
        y = self.reshape(pairs, (count, blocks, BLOCK))
        y = self.each("mul", y, self.reshape(steps, (count, blocks, 1)))
        y = self.reshape(y, (count, blocks * BLOCK))
        return self.reshape(self.slice(y, 1, 0, width), node.op.shape)

    def _product(self, layer: Layer, node: Node) -> Value:
        packed, precision = self._plan.packed[layer], self._plan.precisions[layer]
        (levels, scales), op, bias = self._levels(layer), node.op, list(node.args[2:])
        if op.name == "matmul":
            op = op.changed(transpose_b=not self._is_inputs_first(layer))
        own = [x.const for x in self.original.args[2:] if x.const is not None]
        known = sum(own, np.zeros(layer.shape[0]) if packed.added is None else packed.added)
        if packed.added is not None:
            added = self._constant(known.astype(FLOAT32))
            bias = [added if own or not bias else self.each("add", bias[0], added)]
        if precision is LayerPrecision.WEIGHTS:
            weights = self._new("unpack", Type(levels.shape, FLOAT32), levels, scales)
            return self.add_node(op, [node.args[0], weights, *bias])[0]
        params = {**op.params, "inner": op.name}
        if precision is not LayerPrecision.INT4:
            rounded = packed.rounded
            params["saturates"] = rounded.is_own and not keeps_pair_limit(rounded.levels)
        if precision is LayerPrecision.STATIC:
            x, grid = self._quantised(node.args[0], self.original.args[0])
            sums = np.rint(known / (packed.rounded.scales[:, 0] * np.float64(grid.scale)))
            # A shared layer's correction is for all its uses, and this one's input may be all zero.
            sums = sums.clip(-2 * MOST_BIAS_LEVEL, 2 * MOST_BIAS_LEVEL)
            args = x, levels, scales, self._constant(sums.astype(INT32))
            return self._dequantised("static_layer", node, *args, **params, input_grid=grid)
        x = self._into_norm(packed.smoothing) or self._smoothed(node.args[0], packed.smoothing)
        if precision is LayerPrecision.INT4:
            offset = self._abilities.int4_offset
            return self._new(
                "int4_dense", op.outs[0], x, levels, scales, *bias, **params, offset=offset
            )
        return self._new("dynamic_layer", op.outs[0], x, levels, scales, *bias, **params)

    def _smoothed(self, x: Value, smoothing: Smoothing) -> Value:
        if smoothing.shift is not None:
            x = self.each("sub", x, self._constant(smoothing.shift[None]))
        if smoothing.factors is not None:
            x = self.each("mul", x, self._constant(1 / smoothing.factors[None]))
        return x

    def _into_norm(self, smoothing: Smoothing) -> Value | None:
        """Folds the smoothing into the preceding norm, if only quantised layers read that norm."""
        old, shift, factors = self.original.args[0], smoothing.shift, smoothing.factors
        norm = old.made_by("layer_norm", "rms_norm")
        if not norm or self._old_readers[old] != self._layers_reading[old]:
            return None
        known = [x.const for x in norm.args[1:] if x.const is not None]
        if len(known) < len(norm.args) - 1 or (shift is None and factors is None):
            return None
        if shift is not None:
            if len(known) < 2:
                return None
            known[1] = known[1] - shift
        divisor = np.ones(old.shape[-1], FLOAT32) if factors is None else factors
        weights = [self.dense(array / divisor, FLOAT32) for array in known]
        return self.shared(norm.op, [self.read(norm.args[0]), *weights])[0]

    def _quantised(self, x: Value, old: Value, grid: Grid | None = None) -> tuple[Value, Grid]:
        """The levels of a float value, and their grid. `old` is that value in the float graph."""
        grid = grid or self._plan.regions.grids[old]
        if (node := x.made_by("dequantise")) and node.op["grid"] == grid:
            return node.args[0], grid
        if old.const is not None:
            return self._constant(grid.levels(old.const)), grid
        return self._new("quantise", Type(x.shape, grid.dtype), x, grid=grid), grid

    def _dequantised(self, name: str, node: Node, *args: Value, **params: Any) -> Value:
        """Adds an integer op, and a `dequantise` after it unless it gives floats itself."""
        grid = self._plan.regions.grids.get(self.original.outs[0])
        y = self._new(
            name, Type(node.op.shape, grid.dtype if grid else FLOAT32), *args, **params, grid=grid
        )
        return self._new("dequantise", node.op.outs[0], y, grid=grid) if grid else y

    def _on_levels(self, node: Node) -> Value:
        op, old, grid = node.op, self.original, self._plan.regions.grids[self.original.outs[0]]
        if op.name == "snap":
            y, _ = self._quantised(node.args[0], old.args[0], grid)
            ends = tuple(end + grid.zero for end in op["ends"])
            if ends[1] - ends[0] < 255:
                y = self._new("clamp_levels", y.type, y, ends=ends, grid=grid)
            return self._new("dequantise", op.outs[0], y, grid=grid)
        narrow = float_operands(old)
        pairs = [
            self._quantised(x, was) if was in narrow else (x, None)
            for x, was in zip(node.args, old.args, strict=True)
        ]
        args, grids = zip(*pairs, strict=True)
        is_done = op.name == "relu" or (op.name == "relu6" and grid.scale * 255 < 6.3)
        if is_done and grids[0] == grid and grid.starts_at_zero and self._abilities.saturates:
            return self._new("dequantise", op.outs[0], args[0], grid=grid)
        return self._dequantised("on_levels", node, *args, **op.params, inner=op.name, grids=grids)
