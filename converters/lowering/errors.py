"""The errors for what cannot be lowered exactly."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

_PLACES_SHOWN = 3


class Refused(Exception):
    """Raised by a rule for a case that it cannot express. The message names the case."""


@dataclass(frozen=True)
class Refusal:
    """One use of a primitive that cannot be lowered.

    Attributes:
        primitive: The primitive's name in the user's jaxpr.
        reason: Why this use is unsupported.
        place: The user's source line, as `file:line (function)`, and then any library's.
    """

    primitive: str
    reason: str
    place: str


class UnsupportedError(NotImplementedError):
    """The program holds primitives that the target cannot compute exactly."""

    def __init__(self, target: str, refusals: Iterable[Refusal]) -> None:
        self.target = target
        self.refusals = tuple(dict.fromkeys(refusals))
        super().__init__(target, self.refusals)

    def __str__(self) -> str:
        groups: dict[str, list[Refusal]] = {}
        for refusal in self.refusals:
            groups.setdefault(refusal.primitive, []).append(refusal)
        lines = [f"No exact lowering to {self.target} for: {', '.join(groups)}"]
        for primitive, refusals in groups.items():
            places = list(dict.fromkeys(refusal.place for refusal in refusals))
            listed = ", ".join(places[:_PLACES_SHOWN])
            if len(places) > _PLACES_SHOWN:
                listed += f" and {len(places) - _PLACES_SHOWN} more"
            lines.append(f"  {primitive} ({refusals[0].reason}) at {listed}")
        lines.append("Write these lines with other operations, or move them out of the model.")
        return "\n".join(lines)
