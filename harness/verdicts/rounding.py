"""The second opinion: is a difference no more than float32 rounding?"""

from __future__ import annotations

import numpy as np

from jaxcross.harness.verdicts.floats import Pair, rms
from jaxcross.harness.verdicts.tolerance import Array, masked, scale_of

# How many times JAX's own error against float64 the converted model's may be.
RMS_FACTOR = 4.0
WORST_FACTOR = 8.0
# JAX's error counts up to this share of the output's size. Where float32 gives only noise,
# "as good as JAX" would otherwise be true of any answer.
_MOST_ERROR = 0.02
# Values this many times apart are judged apart: the rounding of a huge one excuses no other.
_BAND = 1000.0


def is_rounding(pair: Pair, precise: Array) -> bool:
    """Whether the converted output lies about as near the float64 one as JAX's does."""
    if precise.shape != pair.expected.shape:
        return False
    expected, found, truth = (pair.values(x) for x in (pair.expected, pair.found, precise))
    if not np.isfinite(truth).all():
        return False
    scale = scale_of(pair.expected) or 1.0
    bands = np.floor(np.log(np.maximum(np.abs(expected), scale) / scale) / np.log(_BAND))
    ordinary = pair.finite & ~masked(expected)
    for band in np.unique(bands[pair.ratio > 1]):
        chosen = pair.finite & (bands == band)
        own, theirs = np.abs(expected - truth)[chosen], np.abs(found - truth)[chosen]
        size = np.abs(truth[ordinary | chosen])
        if rms(theirs) > RMS_FACTOR * min(rms(own), _MOST_ERROR * rms(size)):
            return False
        if theirs.max() > WORST_FACTOR * min(own.max(), _MOST_ERROR * size.max()):
            return False
    return True
