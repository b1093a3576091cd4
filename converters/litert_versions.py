"""Which release of TensorFlow Lite has which version of an operator."""

from __future__ import annotations

Release = tuple[int, ...]

# The release of TensorFlow Lite, 2.N, that each version of an operator came with. Any version
# below the first that is listed is no newer than signatures, which came with 2.7.
SIGNATURES = 7
_SINCE = {
    "ATAN2": {1: 10},
    "BITCAST": {1: 13},
    "BITWISE_XOR": {1: 13},
    "CAST": {3: 8, 4: 9},
    "CONV_2D": {6: 9},
    "DYNAMIC_UPDATE_SLICE": {1: 9},
    "FULLY_CONNECTED": {12: 17, 13: 18},
    "GELU": {1: 9},
    "RIGHT_SHIFT": {1: 13},
    "TRANSPOSE_CONV": {4: 13},
    "UNSORTED_SEGMENT_MAX": {1: 10},
}


def since(op: str, version: int) -> int:
    """The N of the first release, 2.N, that has this operator version and has signatures."""
    return max([SIGNATURES, *(n for first, n in _SINCE.get(op, {}).items() if version >= first)])


def has(release: Release, op: str, version: int) -> bool:
    """Whether a release has this version of an operator."""
    return (2, since(op, version)) <= release
