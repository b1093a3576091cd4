"""Which release of LiteRT has which version of an operator."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Release:
    """A release of TensorFlow Lite or of its successor, ai-edge-litert, which starts again at 1."""

    is_ai_edge: bool
    numbers: tuple[int, ...]

    @staticmethod
    def of(version: str) -> Release:
        """The release of tflite-runtime from 2.7 to 2.14, and otherwise of ai-edge-litert."""
        numbers = tuple(map(int, version.split(".")))
        return Release(not (2, 7) <= numbers < (2, 15), numbers)

    def __str__(self) -> str:
        name = "ai-edge-litert" if self.is_ai_edge else "TensorFlow Lite"
        return f"{name} {'.'.join(map(str, self.numbers))}"

    def has(self, op: str, version: int) -> bool:
        """Whether the release has this version of an operator."""
        return since(op, version) <= self


SIGNATURES = Release.of("2.7")
# The first release that loads each version of an operator. Any version below the first that is
# listed is no newer than signatures.
_SINCE = {
    "ATAN2": {1: "2.10"},
    "BITCAST": {1: "2.13"},
    "BITWISE_XOR": {1: "2.13"},
    "CAST": {3: "2.8", 4: "2.9"},
    "CONV_2D": {6: "2.9"},
    "DYNAMIC_UPDATE_SLICE": {1: "2.9", 4: "1.3"},
    "FULLY_CONNECTED": {10: "2.13", 11: "1.0", 14: "2.1"},
    "GELU": {1: "2.8"},
    "QUANTIZE": {4: "2.1", 5: "2.1.3"},
    "RIGHT_SHIFT": {1: "2.13"},
    "TRANSPOSE_CONV": {4: "2.12"},
    "UNSORTED_SEGMENT_MAX": {1: "2.10"},
}


def since(op: str, version: int) -> Release:
    """The first release that has this version of an operator, and has signatures."""
    reached = (release for first, release in _SINCE.get(op, {}).items() if version >= first)
    return max([SIGNATURES, *map(Release.of, reached)])
