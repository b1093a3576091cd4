"""Whether two failures are the same one."""

from __future__ import annotations

import re
from dataclasses import dataclass

from jaxcross.reports.results import CellResult, FaultKind, Status

# What changes in a converter's error when a program is cut: shapes, paths and generated names.
_INCIDENTAL = re.compile(r"\[[^\[\]]*\]|<[^<>]*>|\([^()]*,[^()]*\)|\S*/\S*|\bARTIFACT\b")
_STRUCTURAL = (FaultKind.SHAPE, FaultKind.DTYPE, FaultKind.COUNT, FaultKind.TYPE)


@dataclass(frozen=True)
class Symptom:
    """A failure, less the details that differ between a model and a piece of it.

    Attributes:
        kind: The `FaultKind` of a mismatch, or the exit code of a crash. None if it is not known.
        causes: For each line of a converter's or a runtime's error, the words that tell one cause
            from another.
    """

    status: Status
    kind: str | int | None = None
    causes: tuple[frozenset[str], ...] = (frozenset(),)

    @classmethod
    def of(cls, result: CellResult) -> Symptom | None:
        """The symptom of a result, or None unless the result blames the converter."""
        if not result.status.blames_converter:
            return None
        if result.status is Status.MISMATCH:
            kind = result.fault.kind if result.fault else FaultKind.VALUES
            return cls(result.status, kind if kind in _STRUCTURAL else FaultKind.VALUES)
        if result.status in (Status.CRASH, Status.TIMEOUT):
            return cls(result.status, result.exit_code)
        lines = (result.cause or result.message).splitlines()
        words = (frozenset(re.findall(r"[A-Za-z]+", _INCIDENTAL.sub(" ", line))) for line in lines)
        return cls(result.status, None, tuple(filter(None, words)) or cls.causes)

    def shows_in(self, result: CellResult) -> bool:
        """Whether a result is this failure."""
        other = Symptom.of(result)
        return other is not None and self.is_like(other)

    def is_like(self, other: Symptom) -> bool:
        """Whether two failures are one. An error may list causes of which a piece has fewer."""
        kinds = (self.kind, other.kind)
        if self.status is not other.status or (self.kind != other.kind and None not in kinds):
            return False
        pairs = [(self.causes[0], cause) for cause in other.causes]
        pairs += [(other.causes[0], cause) for cause in self.causes]
        return any(a == b or (a and b and (a < b or b < a)) for a, b in pairs)

    def mentions(self, primitive: str) -> bool:
        """Whether the message holds the words of a primitive's name."""
        words = set(re.findall(r"[a-z]+", primitive.lower()))
        return any(words <= {word.lower() for word in cause} for cause in self.causes)
