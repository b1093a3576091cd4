"""A difference from JAX, in words."""

from __future__ import annotations

import decimal
import math
from collections.abc import Sequence

import numpy as np

from jaxcross.harness.verdicts.pairs import Pair
from jaxcross.harness.verdicts.reference import Expectation, Reference
from jaxcross.harness.verdicts.tolerance import Array, is_float
from jaxcross.reports.results import Element, Fault, FaultKind

_MOST_ELEMENTS = 5


def wrong_form(reference: Reference, trial: Expectation, actual: Sequence[Array]) -> Fault | None:
    """The first difference in the count, the shapes or the dtypes of the outputs."""
    if len(actual) != len(paths := reference.paths):
        detail = f"{reference.subject} gives {len(actual)} outputs, and JAX gives {len(paths)}."
        return trial.fault(FaultKind.COUNT, detail)
    for path, expected, found in zip(paths, trial.outputs, actual, strict=True):
        if found.shape != expected.shape:
            detail = f"{path} has shape {found.shape}, and JAX's has shape {expected.shape}."
            return trial.fault(FaultKind.SHAPE, detail, path)
        if found.dtype != expected.dtype:
            detail = f"{path} has dtype {found.dtype}, and JAX's has dtype {expected.dtype}."
            return trial.fault(FaultKind.DTYPE, detail, path)
    return None


def misplaced(paths: Sequence[str], trial: Expectation, actual: Sequence[Array]) -> str | None:
    """Says so if a wrong output holds the values of another one."""

    def holds(index: int, found: Array) -> bool:
        expected = trial.outputs[index]
        if (found.shape, found.dtype) != (expected.shape, expected.dtype):
            return False
        return not Pair(0, index, expected, found, trial.tolerances[index]).wrong.any()

    if len(actual) != len(paths):
        return None
    wrong = [index for index, found in enumerate(actual) if not holds(index, found)]
    for other in wrong[1:]:
        if holds(other, actual[wrong[0]]):
            return (
                "The outputs are out of order: "
                f"in the place of {paths[wrong[0]]} stand the values of {paths[other]}."
            )
    return None


def wrong_elements(pair: Pair, wrong: Array, subject: str) -> str:
    """Counts the wrong elements, and shows the worst with both values."""
    rule, badness = _badness(pair, wrong)
    worst = int(badness.argmax())
    index = [int(axis) for axis in np.unravel_index(worst, wrong.shape)]
    return (
        f"differs in {int(wrong.sum())} of {wrong.size} elements. The worst is at {index}: JAX "
        f"gives {pair.expected.flat[worst]!s}, {subject} {pair.found.flat[worst]!s}."
        f"{rule}"
    )


def worst_elements(path: str, pair: Pair, wrong: Array) -> tuple[Element, ...]:
    """The few wrong elements that are furthest out. `wrong_elements` shows the first."""
    badness, found = _badness(pair, wrong)[1].ravel(), []
    for _ in range(min(_MOST_ELEMENTS, int(wrong.sum()))):
        at = int(badness.argmax())
        badness[at] = -1
        index = tuple(map(int, np.unravel_index(at, wrong.shape)))
        ratio = float(pair.ratio.flat[at])
        measured = math.isfinite(ratio) and not pair.unequal.flat[at]
        values = str(pair.expected.flat[at]), str(pair.found.flat[at])
        found.append(Element(path, index, *values, ratio if measured else None))
    return tuple(found)


def _badness(pair: Pair, wrong: Array) -> tuple[str, Array]:
    """The rule that is broken, if it is no tolerance, and how badly each element breaks it."""
    rule, badness = "", pair.ratio
    if not is_float(pair.expected.dtype):
        rule, badness = " Integers and booleans must be equal.", 1 + pair.error
    elif (wrong & pair.unequal).any():
        rule, badness = " NaN and infinity must stand in the same places.", pair.unequal
    return rule, np.where(wrong, badness, -1)


def tolerance_needed(worst: Pair, floats: Sequence[Pair]) -> str:
    """The tolerance of the worst output, and one under which all would pass."""
    rtol = worst.tolerance.rtol
    needed = max((p.error - rtol * np.abs(p.values(p.expected))).max() for p in floats)
    # To two digits, and upwards, so that the tolerance shown does pass.
    upwards = decimal.Context(prec=2, rounding=decimal.ROUND_UP)
    atol = float(upwards.create_decimal(max(float(needed), 0) * 1.001))
    return (
        f"The tolerance is rtol={rtol:g}, atol={worst.tolerance.atol:.2g}. "
        f"The cell would pass with rtol={rtol:g}, atol={atol:g}."
    )
