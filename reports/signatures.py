"""A row's inputs and outputs as text, and how two signatures differ."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from jaxcross.reports.results import Signature, Tensor

_SPELLING = re.compile(r"\s*(\S.*?)\s*:\s*([A-Za-z][\w<>]*)\s*\[([^\[\]]*)\]\s*", re.DOTALL)


@dataclass(frozen=True)
class Leaf:
    """An input or an output as a baseline spells it: `output['logits']: float32[b, 10]`.

    Leaves are compared by `bare_type`, in which spaces and the case of the dtype do not count.
    """

    path: str
    type: str = field(compare=False)
    bare_type: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        dtype, _, shape = "".join(self.type.split()).partition("[")
        object.__setattr__(self, "bare_type", f"{dtype.lower()}[{shape.replace(',]', ']')}")

    def __str__(self) -> str:
        return f"{self.path}: {self.type}"


def leaves(tensors: Iterable[Tensor]) -> tuple[Leaf, ...]:
    """The leaves of one side of a signature."""
    return tuple(Leaf(t.path, f"{t.dtype}[{', '.join(map(str, t.shape))}]") for t in tensors)


def parse_leaf(text: str) -> Leaf | None:
    """The inverse of `str(leaf)`. None if the text is no leaf."""
    match = _SPELLING.fullmatch(text)
    return Leaf(match[1], f"{match[2]}[{match[3]}]") if match else None


def differences(old: Signature, new: Signature) -> list[str]:
    """A sentence for each way in which the interface has changed."""
    return [
        *side_differences("inputs", leaves(old.inputs), leaves(new.inputs)),
        *side_differences("outputs", leaves(old.outputs), leaves(new.outputs)),
    ]


def side_differences(side: str, old: Sequence[Leaf], new: Sequence[Leaf]) -> Iterator[str]:
    """As `differences`, for the inputs or the outputs."""
    before, after = ({leaf.path: leaf for leaf in each} for each in (old, new))
    gone = [leaf for leaf in old if leaf.path not in after]
    come = [leaf for leaf in new if leaf.path not in before]
    for was in gone:
        if now := next((leaf for leaf in come if leaf.bare_type == was.bare_type), None):
            come.remove(now)
            yield f"{was.path} is now named {now.path}."
        else:
            yield f"{was.path} ({was.type}) is gone."
    for leaf in come:
        yield f"{leaf.path} ({leaf.type}) is new."
    for leaf in new:
        if before.get(leaf.path, leaf) != leaf:
            yield f"{leaf.path} was {before[leaf.path].type}, and is {leaf.type}."
    # A converted model names its inputs and outputs by their positions.
    order = [path for path in after if path in before]
    if order != [path for path in before if path in after]:
        yield f"The {side} come in another order: {', '.join(order)}."


def in_brief(sentences: Sequence[str], limit: int = 6) -> str:
    """The first differences, and how many more there are."""
    more = [f"And {len(sentences) - limit:,} more."] if len(sentences) > limit else []
    return " ".join([*sentences[:limit], *more])
