"""Whether two failures are the same one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from jaxcross.reports.results import Accuracy, CellResult, Status

# Stands for an error that no tolerance measures, such as a wrong integer or a NaN.
UNMEASURED = 1e9

# The harness's own opening words, and what changes when a program is cut: shapes, paths and
# generated names.
_INCIDENTAL = re.compile(
    r"^In (?:trial|probe) \d+(?: \(.*?\))?(?: step \d+)*: |^Loading failed\. "
    r"|\[[^\[\]]*\]|<[^<>]*>|\([^()]*,[^()]*\)|\S*/\S*|\bARTIFACT\b"
)
_MISMATCHES = {
    "shape": " has shape ",
    "dtype": " has dtype ",
    "count": " outputs, and JAX gives ",
    "type": "not a list of arrays",
}


@dataclass(frozen=True)
class Symptom:
    """A failure, less the details that differ between a model and a piece of it.

    Attributes:
        causes: The words of each line of the message that tell one cause from another.
    """

    status: Status
    causes: tuple[frozenset[str], ...]

    @classmethod
    def of(cls, result: CellResult) -> Symptom | None:
        """None unless the result blames the converter."""
        if not result.status.blames_converter:
            return None
        lines = result.message.splitlines() or [""]
        if result.status is Status.MISMATCH:
            lines = [next((k for k, sign in _MISMATCHES.items() if sign in lines[0]), "values")]
        elif result.status in (Status.CRASH, Status.TIMEOUT):  # The rest is a stage and a log.
            lines = [re.split(r" while |\. Its log ends", lines[0])[0]]
            # On a busy machine a worker may be slow to die, and its signal is then not known.
            lines = ["The worker"] if "closed its connection" in lines[0] else lines
        words = (frozenset(re.findall(r"[A-Za-z]+", _INCIDENTAL.sub(" ", line))) for line in lines)
        return cls(result.status, tuple(filter(None, words)) or (frozenset(),))

    def shows_in(self, result: CellResult) -> bool:
        """Whether a result is this failure."""
        other = Symptom.of(result)
        return other is not None and self.is_like(other)

    def is_like(self, other: Symptom) -> bool:
        """A message may list several causes, in a line or in many, of which a piece has fewer."""
        pairs = [(self.causes[0], cause) for cause in other.causes]
        pairs += [(other.causes[0], cause) for cause in self.causes]
        return self.status is other.status and any(
            a == b or (a and b and (a < b or b < a)) for a, b in pairs
        )

    def mentions(self, primitive: str) -> bool:
        """Whether the message holds the words of a primitive's name."""
        words = set(re.findall(r"[a-z]+", primitive.lower()))
        return any(words <= {word.lower() for word in cause} for cause in self.causes)


def failing_trial(result: CellResult, labels: Sequence[str]) -> str | None:
    """The label of the trial that a result failed on."""
    line = result.message.partition("\n")[0]
    return next((label for label in labels if any(label + end in line for end in ",:.")), None)


def error_ratio(accuracy: Accuracy | None) -> float:
    """An error as a multiple of what is allowed: the tolerance, or a lossy converter's noise."""
    if accuracy is None:
        return UNMEASURED
    if accuracy.min_snr_db is not None and accuracy.snr_db is not None:
        return float(min(10 ** ((accuracy.min_snr_db - accuracy.snr_db) / 20), UNMEASURED))
    return min(accuracy.error_ratio or 0.0, UNMEASURED)
