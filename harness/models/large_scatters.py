"""Inputs that make a scatter large enough for a runtime to share it among threads."""

from __future__ import annotations

import math
from dataclasses import replace

import jax

from jaxcross.converters.ir.shape_specs import symbols_in
from jaxcross.harness.models.input_chooser import InputChooser
from jaxcross.harness.models.jaxprs.structure import colliding_scatters
from jaxcross.harness.models.sizes import Sizes, memory_bound, shapes_at, sizes_of
from jaxcross.harness.models.trials import Purpose, Trial

# A scatter grows until it has this many indices, or this many elements of updates.
_INDICES, _UPDATES = 2**15, 2**20
_TURN = 3


def large_trial(chooser: InputChooser) -> Trial | None:
    """Drawn inputs for a symbolic row, if its scatters can grow beyond those of the example."""
    program, own = chooser.program, chooser.outline.plans[0][0].sizes
    if not program.is_symbolic:
        return None
    traced = jax.make_jaxpr(program.apply)(program.weights, *program.input_specs)
    scatters, fits = colliding_scatters(traced), memory_bound(traced)
    indices, updates = ([each.invars[n].aval for each in scatters] for n in (1, 2))

    def is_large(sizes: Sizes) -> bool:
        return any(
            math.prod(shape) >= limit
            for avals, limit in ((indices, _INDICES), (updates, _UPDATES))
            for shape in shapes_at(replace(program, input_specs=avals), sizes)
        )

    sizes, growing = own, symbols_in(", ".join(str(aval.shape) for aval in indices))
    while growing and not is_large(sizes):
        symbol = growing.pop(0)
        larger = {**sizes, symbol: 2 * sizes[symbol] or 1}
        bounded = larger[symbol] <= _INDICES  # A scatter need not grow with its symbol for ever.
        if bounded and sizes_of(program, shapes_at(program, larger)) and fits(own, larger):
            sizes, growing = larger, [*growing, symbol]
    if sizes == own:
        return None
    inputs = chooser.batch(Purpose.TRIALS, _TURN, sizes)
    drawn = sizes_of(program, [x.shape for x in inputs]) or {}
    details = ", ".join(f"{symbol}={size}" for symbol, size in sorted(drawn.items()))
    return Trial(f"a large trial ({details})", inputs, drawn=True)
