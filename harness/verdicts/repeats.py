"""Comparing a file's calls on one trial with each other, where JAX's outputs cannot decide."""

from __future__ import annotations

from jaxcross.converters.base import Arrays
from jaxcross.harness.verdicts.pairs import pairs_of, rms
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.reports.results import Fault, FaultKind
from jaxcross.reports.words import count


def same_bits(one: Arrays, other: Arrays) -> bool:
    """Whether two calls gave the very same outputs."""
    return len(one) == len(other) and all(
        (a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes())
        for a, b in zip(one, other, strict=True)
    )


def unlike(reference: Reference, one: Arrays, other: Arrays) -> Fault | None:
    """How two calls on the same inputs differ by more than the default tolerance."""
    (trial,) = reference.trials
    if [(y.shape, y.dtype) for y in one] != [(y.shape, y.dtype) for y in other]:
        return trial.fault(FaultKind.SHAPE, "two calls give outputs of other shapes or dtypes.")
    for pair in pairs_of(Reference.of(reference.paths, [(trial.label, (), one)]), [other]):
        if pair.wrong.any():
            path = reference.paths[pair.output]
            detail = (
                f"{path} differs from one call to another in {pair.wrong.sum()} of "
                f"{count(pair.wrong.size, 'element')}, by up to {pair.error.max():.3g}."
            )
            return trial.fault(FaultKind.VALUES, detail, path)
    return None


def noisier(reference: Reference, first: Arrays, outputs: Arrays) -> Fault | None:
    """How a lossy file is further from JAX than it was. Its roundings may fall another way."""
    (trial,) = reference.trials
    if [(y.shape, y.dtype) for y in outputs] != [(y.shape, y.dtype) for y in first]:
        return trial.fault(FaultKind.SHAPE, "the outputs have other shapes or dtypes than before.")
    pairs = (pairs_of(reference, [each]) for each in (first, outputs))
    for before, now in zip(*pairs, strict=True):
        louder = rms(now.error) > 2 * rms(before.error) + rms(before.allowed)
        spoilt = " and has a new NaN or infinity" if (before.finite & ~now.finite).any() else ""
        if louder or spoilt:
            path = reference.paths[now.output]
            detail = (
                f"{path} is {rms(now.error):.3g} from JAX in RMS{spoilt}, "
                f"where it was {rms(before.error):.3g}."
            )
            return trial.fault(FaultKind.VALUES, detail, path)
    return None
