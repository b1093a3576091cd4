"""A row's inputs and outputs as text, and how two signatures differ."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from jaxcross.reports.results import Signature, Tensor

_SPELLING = re.compile(r"\s*(\S.*?)\s*:\s*([A-Za-z][\w<>]*)\s*\[([^\[\]]*)\]\s*", re.DOTALL)


@dataclass(frozen=True)
class TensorText:
    """An input or an output as a baseline spells it: `output['logits']: float32[b, 10]`.

    Types are compared by `bare_type`, in which spaces and the case of the dtype do not count.
    """

    path: str
    type: str = field(compare=False)
    bare_type: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        dtype, _, shape = "".join(self.type.split()).partition("[")
        object.__setattr__(self, "bare_type", f"{dtype.lower()}[{shape.replace(',]', ']')}")

    def __str__(self) -> str:
        return f"{self.path}: {self.type}"


def leaves(tensors: Iterable[Tensor]) -> tuple[TensorText, ...]:
    """Spells the inputs or the outputs of a signature."""
    return tuple(TensorText(t.path, f"{t.dtype}[{', '.join(map(str, t.shape))}]") for t in tensors)


def parse_leaf(text: str) -> TensorText | None:
    """Reads `PATH: DTYPE[SHAPE]`. Returns None for any other text."""
    match = _SPELLING.fullmatch(text)
    return TensorText(match[1], f"{match[2]}[{match[3]}]") if match else None


def differences(old: Signature, new: Signature) -> list[str]:
    """A sentence for each way in which the interface has changed."""
    return [
        *side_differences("inputs", leaves(old.inputs), leaves(new.inputs)),
        *side_differences("outputs", leaves(old.outputs), leaves(new.outputs)),
    ]


def side_differences(
    side: str, old: Sequence[TensorText], new: Sequence[TensorText]
) -> Iterator[str]:
    """Yields a sentence for each change in the inputs, or in the outputs, as `side` says."""
    before, after = ({leaf.path: leaf for leaf in each} for each in (old, new))
    yield from _gone_and_new(
        [leaf for leaf in old if leaf.path not in after],
        [leaf for leaf in new if leaf.path not in before],
    )
    for leaf in new:
        if before.get(leaf.path, leaf) != leaf:
            yield f"{leaf.path} was {before[leaf.path].type}, and is {leaf.type}."
    # Callers of a converted model may pass and take its tensors by position.
    order = [path for path in after if path in before]
    if order != [path for path in before if path in after]:
        yield f"The {side} come in another order: {', '.join(order)}."


def _gone_and_new(gone: Sequence[TensorText], new: list[TensorText]) -> Iterator[str]:
    """Describes the tensors that only one side has. A pair of one type counts as a renaming."""
    for was in gone:
        if now := next((leaf for leaf in new if leaf.bare_type == was.bare_type), None):
            new.remove(now)
            yield f"{was.path} is now named {now.path}."
        else:
            yield f"{was.path} ({was.type}) is gone."
    for leaf in new:
        yield f"{leaf.path} ({leaf.type}) is new."


def in_brief(sentences: Sequence[str], limit: int = 6) -> str:
    """The first differences, and how many more there are."""
    more = [f"And {len(sentences) - limit:,} more."] if len(sentences) > limit else []
    return " ".join([*sentences[:limit], *more])
