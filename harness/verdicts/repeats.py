"""Comparing a file's calls on one trial with each other, where JAX's outputs cannot decide."""

from __future__ import annotations

from jaxcross.converters.base import Arrays
from jaxcross.harness.verdicts.pairs import pairs_of, rms
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.reports.words import count


def same_bits(one: Arrays, other: Arrays) -> bool:
    """Whether two calls gave the very same outputs."""
    return len(one) == len(other) and all(
        (a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes())
        for a, b in zip(one, other, strict=True)
    )


def unlike(reference: Reference, one: Arrays, other: Arrays) -> str | None:
    """How two calls on the same inputs differ by more than the default tolerance."""
    label = reference.trials[0].label
    if [(y.shape, y.dtype) for y in one] != [(y.shape, y.dtype) for y in other]:
        return f"In {label}, two calls give outputs of other shapes or dtypes."
    for pair in pairs_of(Reference.of(reference.paths, [(label, (), one)]), [other]):
        if pair.wrong.any():
            return (
                f"In {label}, {reference.paths[pair.output]} differs from one call to another in "
                f"{pair.wrong.sum()} of {count(pair.wrong.size, 'element')}, by up to "
                f"{pair.error.max():.3g}."
            )
    return None


def noisier(reference: Reference, first: Arrays, outputs: Arrays) -> str | None:
    """How a lossy file is further from JAX than it was. Its roundings may fall another way."""
    label = reference.trials[0].label
    if [(y.shape, y.dtype) for y in outputs] != [(y.shape, y.dtype) for y in first]:
        return f"In {label}, the outputs have other shapes or dtypes than before."
    pairs = (pairs_of(reference, [each]) for each in (first, outputs))
    for before, now in zip(*pairs, strict=True):
        louder = rms(now.error) > 2 * rms(before.error) + rms(before.allowed)
        spoilt = " and has a new NaN or infinity" if (before.finite & ~now.finite).any() else ""
        if louder or spoilt:
            return (
                f"In {label}, {reference.paths[now.output]} is {rms(now.error):.3g} from JAX in "
                f"RMS{spoilt}, where it was {rms(before.error):.3g}."
            )
    return None
