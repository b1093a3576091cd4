"""A run of a stateful model: its calls, and how each changed the state."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from jaxcross.harness.verdicts.reference import Expectation
from jaxcross.harness.verdicts.tolerance import Array

# A call changes little of a leaf that is larger, such as a cache, so only that much is kept.
_SMALL = 2**12


@dataclass(frozen=True)
class Change:
    """A leaf's new elements at these flat places. With none, `values` is the whole leaf."""

    values: Array
    places: Array | None = None

    @staticmethod
    def between(old: Array, new: Array) -> Change:
        """What turns one into the other."""
        if new.size <= _SMALL or (old.shape, old.dtype) != (new.shape, new.dtype):
            return Change(new.copy())
        bits = f"u{new.itemsize}" if new.itemsize <= 8 else new.dtype
        places = np.flatnonzero(old.ravel().view(bits) != new.ravel().view(bits))
        return (
            Change(new.copy())
            if 2 * places.size > new.size
            else Change(new.ravel()[places], places)
        )


@dataclass
class History:
    """One run.

    Attributes:
        steps: Each call, with its entry point's own inputs and outputs.
        changes: For each call, one for each leaf of the state.
    """

    initial: Sequence[Array]
    steps: list[Expectation] = field(default_factory=list)
    changes: list[list[Change]] = field(default_factory=list)

    def add(self, step: Expectation, before: Sequence[Array], after: Sequence[Array]) -> None:
        """Records a call."""
        self.steps.append(step)
        self.changes.append(list(map(Change.between, before, after)))

    def states(self) -> Iterator[list[Array]]:
        """The initial state, and that after each call. Each holds only until the next."""
        state = [np.array(leaf) for leaf in self.initial]
        yield state
        for changes in self.changes:
            for index, change in enumerate(changes):
                if change.places is None:
                    state[index] = np.array(change.values)
                else:
                    state[index].reshape(-1)[change.places] = change.values
            yield state
