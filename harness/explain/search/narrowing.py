"""Finding the fewest operations that still fail, in a logarithmic number of tries."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

# Says whether some operations fail on their own, and remembers its answers.
Test: TypeAlias = Callable[[Sequence[int]], Awaitable[bool]]

MAX_COMBINATION = 6
_COSTLY_PARTS = 8


@dataclass(frozen=True)
class FailingPart:
    """Operations that fail.

    Attributes:
        minimal: Whether the operations are few, and each is needed. If not, the failure is spread
            over many.
    """

    operations: tuple[int, ...]
    minimal: bool = True


async def narrow(
    failing: Sequence[int],
    fails: Test,
    needs: Callable[[int], Sequence[int]],
    is_gradual: Callable[[Sequence[int], Sequence[int]], Awaitable[bool]],
    costly: bool = False,
) -> FailingPart:
    """Cuts failing operations down.

    Args:
        failing: In the program's order.
        needs: The operations whose results an operation reads.
        is_gradual: Whether operations that pass come close to those that fail with one more.
        costly: Whether a try that fails costs far more than one that passes, as it takes its
            worker with it. Smaller parts are then tried first, so that fewer tries fail.
    """
    window = await _halve(list(failing), fails, costly)
    if len(window) == 1:
        return FailingPart(tuple(window))
    end = await fewest(lambda count: fails(window[:count]), len(window) // 2, len(window))
    needed = [window[end - 1]]
    if not await fails(needed) and await is_gradual(window[: end - 1], window[:end]):
        return FailingPart(tuple(window[:end]), minimal=False)
    others = _nearest_first(needed[0], window[: end - 1], needs)
    while others and not await fails(needed):
        if len(needed) == MAX_COMBINATION:
            return FailingPart(tuple(sorted([*needed, *others])), minimal=False)
        *others, last = others[: await _fewest_more(needed, others, fails)]
        needed.append(last)
    return FailingPart(tuple(sorted(needed)))


async def fewest(fails: Callable[[int], Awaitable[bool]], passing: int, failing: int) -> int:
    """A count that fails while one fewer passes, between two that are known to pass and fail."""
    while failing - passing > 1:
        middle = (passing + failing) // 2
        passing, failing = (passing, middle) if await fails(middle) else (middle, failing)
    return failing


async def _halve(window: list[int], fails: Test, costly: bool) -> list[int]:
    """Halves the window while a half fails. All the tries together cost a few times the whole."""
    while (size := len(window)) > 1:
        half = size // 2
        # The middle holds a combination that the two halves would split.
        middle = [window[size // 4 :][: half + 1]] if size > 3 else []
        step = math.ceil(size / _COSTLY_PARTS)
        small = [window[start:][:step] for start in range(0, size, step)] if costly else []
        for part in (*small, window[:half], window[half:], *middle):
            if await fails(part):
                window = part
                break
        else:
            break
    return window


async def _fewest_more(needed: Sequence[int], others: Sequence[int], fails: Test) -> int:
    """How many of `others` must join. It counts up in doubling steps, as mostly few must."""
    passing, count = 0, 1
    while count < len(others) and not await fails([*needed, *others[:count]]):
        passing, count = count, 2 * count
    return await fewest(lambda n: fails([*needed, *others[:n]]), passing, min(count, len(others)))


def _nearest_first(
    last: int, others: Sequence[int], needs: Callable[[int], Sequence[int]]
) -> list[int]:
    """Orders `others`: those that `last` depends on, by distance, and then the rest backwards."""
    waiting, order = set(others), [last]
    for operation in order:
        found = [each for each in dict.fromkeys(needs(operation)) if each in waiting]
        waiting.difference_update(found)
        order.extend(found)
    return [*order[1:], *sorted(waiting, reverse=True)]
