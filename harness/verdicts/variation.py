"""A lossy file's noise in one output, measured against what varies with the input.

An offset, a table of anchors or the constant of a `log_softmax` makes an output large without
making it informative. So each element's mean over the trials is taken out of the signal. The noise
keeps its own mean, since a bias is an error too.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import ml_dtypes
import numpy as np

from jaxcross.harness.verdicts.lossy import MAX_SNR_DB, decibels
from jaxcross.harness.verdicts.pairs import Pair
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.verdicts.tolerance import Array, is_float, masked, widen

# An output as large as a language model's logits is measured on some evenly spread trials.
_MOST_ELEMENTS, _LEAST_TRIALS = 2**23, 12
# Besides the last axis, one of at most this size may hold the channels, as in NCHW images.
_FEW_CHANNELS = 16
# A channel that varies by less than this share of its mean is as good as constant.
_NEARLY_CONSTANT = 1e-3
# A probability that stays this near to 0 or to 1 is saturated. One that only does so on average
# counts as varying by at least this much.
_SATURATED = 0.01
# The chance that sampling alone makes some channel look as quiet as it was measured.
_CHANCE = 1e-3
# Noise of a third of the signal swaps the order of a tenth of all pairs of samples.
_SWAPPED, _LEAST_PAIRS = 0.1, 30


def is_one_for_each_row(output: Array, inputs: Sequence[Array]) -> bool:
    """Whether a vector holds one value for each row of a batch, and not one for each channel."""
    return output.ndim == 1 and any(x.ndim > 1 and len(x) == len(output) for x in inputs)


def sums_to_one(values: Array, axis: int = -1) -> bool:
    """Whether the array holds probabilities of two or more classes along that axis."""
    if not values.ndim or values.shape[axis] < 2 or values.dtype.kind == "c":
        return False
    return bool((values >= 0).all() and (abs(widen(values).sum(axis) - 1) < 0.02).all())


@dataclass(frozen=True)
class Flips:
    """How many of so many decisions differ from JAX's."""

    count: int
    total: int

    def exceed(self, share: float) -> bool:
        """Whether they are more than this share, by over two standard errors."""
        expected = share * self.total
        return bool(self.count > expected + 2 * np.sqrt(expected * (1 - share)) + 0.5)


@dataclass(frozen=True)
class Channel:
    """An index along one of an output's axes, which counts from the end, with its ratio in dB."""

    axis: int
    index: int
    snr_db: float

    def __str__(self) -> str:
        return f"[..., {self.index}{', :' * (-1 - self.axis)}]"


class Variation:
    """An output over several trials, as arrays whose first axis counts the samples.

    The samples are the trials of the commonest shape. If too few trials have one shape, or JAX
    gives the same on all of them, the samples are the rows of the output.

    Args:
        inputs: The inputs of each trial.
    """

    def __init__(
        self, expected: Sequence[Array], found: Sequence[Array], inputs: Sequence[Sequence[Array]]
    ) -> None:
        self._added_axes = int(is_one_for_each_row(expected[0], inputs[0]))
        trials = _commonest([y.shape for y in expected])
        differ = any(expected[n].tobytes() != expected[trials[0]].tobytes() for n in trials[1:])
        by_trial = (differ and 2 * len(trials) >= len(expected)) or not expected[0].ndim
        if not by_trial:
            trials = _commonest([y.shape[1:] for y in expected])
        elements = sum(expected[n].size for n in trials)
        step = min(math.ceil(elements / _MOST_ELEMENTS), len(trials) // _LEAST_TRIALS)
        trials = trials[:: max(1, step)]

        def joined(arrays: Sequence[Array]) -> Array:
            chosen = [arrays[n] for n in trials]
            whole = np.stack(chosen) if by_trial else np.concatenate(chosen)
            return whole[..., None] if self._added_axes or whole.ndim == 1 else whole

        self.expected, self.found = joined(expected), joined(found)
        self._like_shaped = [
            joined(arrays)
            for arrays in zip(*inputs, strict=True)
            if is_float(arrays[0].dtype)
            and all(arrays[n].shape == expected[n].shape for n in trials)
        ]

    @property
    def samples(self) -> int:
        """How many independent values of each channel the variation is known from."""
        return (len(self.expected) - 1) * int(self.expected[0].size // self.expected.shape[-1])

    @cached_property
    def varies(self) -> bool:
        """Whether JAX's output differs between any two samples."""
        return bool(self._deviations.any())

    @cached_property
    def snr_db(self) -> float:
        """The ratio of the whole output. One that never varies has only its size to go by."""
        return self._ratio(self._deviations, self._errors) if self.varies else MAX_SNR_DB

    @cached_property
    def is_distribution(self) -> bool:
        """Whether the output's last axis holds probabilities of classes, or their logarithms."""
        if self.expected.dtype.kind == "c":
            return False
        is_log = (self.expected <= 0).all() and sums_to_one(np.exp(widen(self.expected)))
        return bool(is_log or sums_to_one(self.expected))

    @property
    def has_ranks(self) -> bool:
        """Whether the output's last axis could hold the scores of classes."""
        return self.expected.shape[-1] > 1 and self.expected.dtype.kind != "c"

    @cached_property
    def top1_flips(self) -> Flips:
        """The rows in which the file's largest element is none of JAX's largest."""
        best = widen(self.expected.max(-1))
        picked = np.take_along_axis(self.expected, self.found.argmax(-1)[..., None], -1)[..., 0]
        with np.errstate(invalid="ignore"):
            return Flips(int((best - widen(picked) > self._rounding * abs(best)).sum()), best.size)

    def ranking_snr_db(self) -> float:
        """The ratio without what a whole row shares, which changes no rank within the row."""
        signal = self._centred(self._deviations, -1)
        return self._ratio(signal, self._centred(self._errors, -1)) if signal.any() else MAX_SNR_DB

    def residual_snr_db(self) -> float:
        """The ratio without what the output merely copies from an input of its own shape."""
        ratios = [MAX_SNR_DB]
        for array in self._like_shaped if self.varies else ():
            x = self._centred(np.nan_to_num(widen(array), posinf=0, neginf=0), 0)
            axes = tuple(range(x.ndim - 1)) if self.samples >= _LEAST_PAIRS else None
            gain = (x.conj() * self._deviations).sum(axes) / (_power(x).sum(axes) + 1e-300)
            rest = self._deviations - gain * x
            # What is left of a channel that only scales its input is rounding, and no signal.
            if _power(rest).sum() > self._rounding**2 * _power(self._values).sum():
                ratios.append(self._ratio(rest, self._errors))
        return min(ratios)

    @cached_property
    def worst_channels(self) -> list[Channel]:
        """The worst channel along each axis. A distribution has none, as its unit is one."""
        return list(self._worst_channels()) if self.varies and not self.is_distribution else []

    def _worst_channels(self) -> Iterator[Channel]:
        shape, power = self.expected.shape, _power(self._deviations)
        whole = np.sqrt(power.sum() / max(self._freedom.sum(), 1))
        for axis in range(1 - len(shape), 0):
            if shape[axis] > 1 and (axis == -1 or shape[axis] <= _FEW_CHANNELS):
                signal, noise = self._by_channel(axis, power, whole)
                index = int(np.argmax(noise / signal))
                ratio = decibels(signal[index], noise[index])
                yield Channel(axis + self._added_axes, index, ratio)

    def _by_channel(self, axis: int, power: Array, whole: float) -> tuple[Array, Array]:
        """Each channel's signal and noise.

        A channel that is dead, saturated or nearly constant is held to the whole output's signal.
        One that is seldom active gets as much more as its few large values leave uncertain,
        unless the file has its samples in another order, which no sampling explains.
        """

        def total(values: Array) -> Array:
            others = tuple(n for n in range(-values.ndim, 0) if n != axis)
            return np.asarray(values.sum(others))

        counts, energy = np.maximum(total(self._counted), 1), total(power)
        freedom = total(self._freedom)
        signal = np.sqrt(energy / np.maximum(freedom, 1))
        # Kish's effective sample size, which is near 1 if a single value holds all the energy.
        effective = energy**2 / (total(power**2) + 1e-300) * freedom / counts
        with np.errstate(over="ignore"):
            doubt = (len(signal) / _CHANCE) ** (1 / np.maximum(effective - 1, 0.1))
        values = self._values
        if values.dtype.kind != "c":
            own, other = (np.sign(np.diff(y, axis=0)) for y in (values, self._found_values))
            apart = (own != 0) & self._counted[1:] & self._counted[:-1]
            pairs, swaps = (
                total(apart),
                total(apart * abs(own - other) / 2),
            )  # A tie is half a swap.
            swapped = swaps > _SWAPPED * pairs + np.sqrt(pairs) / 2
            doubt[swapped & (pairs >= _LEAST_PAIRS)] = 1
        means = abs(total(values) / counts)
        idle, lifted = signal <= _NEARLY_CONSTANT * means, signal * doubt
        # JAX's own rounding may be all that a channel holds, as in the mean of a normalised row.
        idle |= signal <= self._rounding / 4 * whole
        if values.dtype.kind != "c" and ((self.expected >= 0) & (self.expected <= 1)).all():
            idle |= total(self.expected > _SATURATED) == 0
            idle |= total(self.expected < 1 - _SATURATED) == 0
            is_rare = abs(means * self._scale - 0.5) > 0.5 - _SATURATED
            lifted = np.maximum(lifted, is_rare * _SATURATED / self._scale)
        lifted = np.where(idle, whole, np.minimum(lifted, whole))
        return np.maximum(signal, lifted), np.sqrt(total(_power(self._errors)) / counts)

    @cached_property
    def _rounding(self) -> float:
        """The share of a value by which an exact conversion may differ too."""
        info = ml_dtypes.finfo(self.expected.dtype)
        return float(info.eps) * (1 if info.bits < 32 else 16)

    @cached_property
    def _counted(self) -> Array:
        """Marks the elements that are no NaN, infinity, mask or padding."""
        expected, found = widen(self.expected), widen(self.found)
        counted = np.isfinite(expected) & np.isfinite(found)
        marks = masked(np.where(counted, expected, 0))
        counted &= ~marks | marks.all(0)  # What is huge in every sample is a channel, and no mask.
        exact = counted & (expected == found)
        if exact.any():
            values, counts = np.unique(expected[exact], return_counts=True)
            padding = exact & (expected == values[counts.argmax()])
            # Among a few levels, such as 0 and 1, the commonest is no padding.
            if 2 * (exact.sum() - counts.max()) < counted.sum() - counts.max() and counts.max() > 1:
                counted &= ~padding
        return np.asarray(counted)

    @cached_property
    def _freedom(self) -> Array:
        """Each element's degrees of freedom, once its mean over the samples is taken out."""
        return np.asarray(np.maximum(self._counted.sum(0, keepdims=True) - 1, 0))

    @cached_property
    def _scale(self) -> float:
        """Values are divided by it, so that their fourth powers neither overflow nor vanish."""
        return float(abs(widen(self.expected[self._counted])).max(initial=0)) or 1.0

    @cached_property
    def _values(self) -> Array:
        return np.where(self._counted, widen(self.expected), 0) / self._scale

    @property
    def _found_values(self) -> Array:
        return np.where(self._counted, widen(self.found), 0) / self._scale

    @cached_property
    def _deviations(self) -> Array:
        deviations = self._centred(self._values, 0)
        # An element that only JAX's own rounding moves does not vary.
        moves = abs(deviations).max(0) > self._rounding * abs(self._values).max(0)
        return np.asarray(deviations * moves)

    @cached_property
    def _errors(self) -> Array:
        errors = self._found_values - self._values
        # An element that never varies has only its own size to be measured against.
        share = np.where(self._deviations.any(0), self._rounding, max(self._rounding, 0.01))
        errors[abs(errors) <= share * abs(self._values)] = 0
        return np.asarray(errors)

    def _centred(self, values: Array, axis: int) -> Array:
        counts = np.maximum(self._counted.sum(axis, keepdims=True), 1)
        means = values.sum(axis, keepdims=True, where=self._counted) / counts
        return np.where(self._counted, values - means, 0)

    def _ratio(self, signal: Array, noise: Array) -> float:
        return decibels(
            np.sqrt(_power(signal).sum() / max(self._freedom.sum(), 1)),
            np.sqrt(_power(noise).sum() / max(self._counted.sum(), 1)),
        )


def variation_of(
    reference: Reference, pairs: Sequence[Pair], typical: Container[int] | None = None
) -> dict[int, Variation]:
    """The variation of each output that has pairs in the `typical` trials, by its index."""
    by_output: dict[int, list[Pair]] = {}
    for pair in pairs:
        if typical is None or pair.trial in typical:
            by_output.setdefault(pair.output, []).append(pair)
    return {
        index: Variation(
            [pair.expected for pair in own],
            [pair.found for pair in own],
            [reference.trials[pair.trial].inputs for pair in own],
        )
        for index, own in by_output.items()
    }


def integer_flips(samples: Variation) -> tuple[Flips, float]:
    """An integer output's flips, and the share that another sample's values would flip."""
    expected = samples.expected
    by_chance = float(np.mean(expected != np.roll(expected, len(expected) // 2, 0)))
    return Flips(int((expected != samples.found).sum()), expected.size), by_chance


def _power(values: Array) -> Array:
    return np.asarray(np.square(abs(values)))


def _commonest(shapes: Sequence[tuple[int, ...]]) -> list[int]:
    [(shape, _)] = Counter(shapes).most_common(1)
    return [index for index, each in enumerate(shapes) if each == shape]
