"""Which quantised kernels a format and its runtime have."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxcross.converters.ir.graph import Node


@dataclass(frozen=True)
class Abilities:
    """What a format and its runtime can quantise. Layers and ops are named as by `kind_of`.

    Attributes:
        levels: The dtype of quantised activations. None if only weights can be stored small.
        static: The layers that have an integer kernel for calibrated ranges.
        dynamic: The layers that have an integer kernel which finds its input's range at each call.
        on_levels: The other ops that have an integer kernel.
        fewest_dynamic: With fewer weights, a dynamic layer of several rows is only stored in int8,
            since the operators that round its rows would cost more than it saves.
        outputs_first: Whether a dense layer's weights are [outputs, inputs].
        float_dense: Whether a static dense layer can give floats.
        sums_pairs: Whether some CPUs sum two products in 16 bits, which saturate.
        lowest_weight: The lowest level of a weight that the int8 kernels take.
        int8_tables: Whether rows that are looked up in a table of int8 can be widened.
        int4_offset: What is added to a 4-bit level when it is stored. None if there is no int4.
        pads_blocks: Whether a row of 4-bit weights may end within a block.
        moves_conversions: Whether the runtime moves and fuses conversions from levels as it loads.
        fewest_int4_outputs: The fewest outputs for which a dense layer has a 4-bit kernel.
        signed_scales: Whether a block's scale may be negative.
        unpacks: Whether a float op can read weights that are stored in fewer bits.
    """

    levels: Any = None
    static: frozenset[str] = frozenset()
    dynamic: frozenset[str] = frozenset()
    on_levels: frozenset[str] = frozenset()
    fewest_dynamic: int = 0
    outputs_first: bool = False
    float_dense: bool = False
    sums_pairs: bool = False
    lowest_weight: int = -128
    int8_tables: bool = True
    int4_offset: int | None = None
    pads_blocks: bool = False
    moves_conversions: bool = False
    fewest_int4_outputs: int = 1
    signed_scales: bool = False
    unpacks: bool = True

    @property
    def lowest(self) -> int:
        """The lowest level of a quantised activation."""
        return int(np.iinfo(self.levels).min)

    @property
    def saturates(self) -> bool:
        """Whether a result beyond its grid is surely clipped, so that a grid can stand for a ReLU.

        In 16 bits, Qualcomm's NPU wraps it round, and OpenVINO leaves it as it is.
        """
        return bool(self.levels.itemsize == 1)

    def in_16_bits(self) -> Abilities:
        """The abilities with 16-bit activations, less the ops whose kernels fix an 8-bit grid."""
        return replace(
            self,
            levels=np.dtype(f"{self.levels.kind}2"),
            on_levels=self.on_levels - {"logistic", "softmax", "tanh"},
            dynamic=frozenset(),
            outputs_first=True,  # ONNX Runtime would else round a dense layer's input to 8 bits.
            sums_pairs=False,
        )


def kind_of(node: Node) -> str:
    """The name of the node's op or, for a `channels_first` node, of the layer that it wraps."""
    return str(node.op["layer"] if node.op.name == "channels_first" else node.op.name)
