"""What must match exactly: count, shape and dtype, integers, and where NaN and infinity stand."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jaxcross.harness.verdicts.reference import Expectation
from jaxcross.harness.verdicts.tolerance import Array, is_float, widen


def exact_fault(paths: Sequence[str], trial: Expectation, actual: Sequence[Array]) -> str | None:
    """The first difference that no tolerance could excuse."""
    if len(actual) != len(paths):
        return f"the converted model gives {len(actual)} outputs, and JAX gives {len(paths)}."
    for path, expected, found in zip(paths, trial.outputs, actual, strict=True):
        if fault := _fault(expected, found):
            return f"{path} {fault}"
    return None


def misplaced(paths: Sequence[str], trial: Expectation, actual: Sequence[Array]) -> str | None:
    """Says so if a wrong output holds the values of another one."""

    def holds(index: int, found: Array) -> bool:
        expected, tolerance = trial.outputs[index], trial.tolerances[index]
        return _fault(expected, found) is None and np.allclose(
            widen(found), widen(expected), tolerance.rtol, tolerance.atol, equal_nan=True
        )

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


def describe_elements(wrong: Array, worst: int, expected: Array, found: Array) -> str:
    """Counts the wrong elements, and shows the one at flat index `worst` with both values."""
    index = [int(axis) for axis in np.unravel_index(worst, expected.shape)]
    return (
        f"differs in {int(wrong.sum())} of {expected.size} elements. The worst is at {index}: "
        f"JAX gives {expected.flat[worst]!s}, the converted model {found.flat[worst]!s}."
    )


def _fault(expected: Array, found: Array) -> str | None:
    if found.shape != expected.shape:
        return f"has shape {found.shape}, and JAX's has shape {expected.shape}."
    if found.dtype != expected.dtype:
        return f"has dtype {found.dtype}, and JAX's has dtype {expected.dtype}."
    if is_float(expected.dtype):
        wrong = _specials_differ(widen(expected), widen(found))
        rule, worst = "NaN and infinity must stand in the same places.", wrong
    else:
        wrong = expected != found
        rule = "Integers and booleans must be equal."
        worst = wrong * (1 + np.abs(widen(expected) - widen(found)))
    if not wrong.any():
        return None
    return f"{describe_elements(wrong, int(worst.argmax()), expected, found)} {rule}"


def _specials_differ(expected: Array, found: Array) -> Array:
    if expected.dtype.kind == "c":
        real = _specials_differ(expected.real, found.real)
        return np.asarray(real | _specials_differ(expected.imag, found.imag))
    same = (expected == found) | (np.isnan(expected) & np.isnan(found))
    return np.asarray(~same & ~(np.isfinite(expected) & np.isfinite(found)))
