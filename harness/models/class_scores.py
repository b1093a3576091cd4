"""Reading a classifier's output, whether it holds logits, probabilities, one score or classes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxcross.harness.models.metric import UnfitOutputError
from jaxcross.harness.verdicts.tolerance import Array, is_float
from jaxcross.harness.verdicts.variation import is_one_for_each_row, sums_to_one

_LEAST_PROBABILITY = 1e-30


@dataclass(frozen=True)
class ScoreForm:
    """What an output holds, as JAX's values show it.

    Attributes:
        is_single: Whether each sample has one score, which decides between two classes.
        is_class: Whether it holds the classes themselves.
        is_bounded: Whether all its values are from 0 to 1, and so are probabilities.
        axis: The axis along which the probabilities, or their exponentials, sum to one.
    """

    is_single: bool
    is_class: bool
    is_bounded: bool
    axis: int | None

    @staticmethod
    def of(outputs: Sequence[Array], inputs: Sequence[Array]) -> ScoreForm:
        """Infers the form from JAX's output on each batch, and the first batch's inputs."""
        first = outputs[0]
        is_single = first.shape[-1:] in ((), (1,)) or is_one_for_each_row(first, inputs)
        if not is_float(first.dtype):
            return ScoreForm(is_single, True, False, None)
        is_class = is_single and all((y == np.rint(y)).all() for y in outputs)
        is_bounded = all(((y >= 0) & (y <= 1)).all() for y in outputs)
        if not is_bounded and any((y > 0).any() for y in outputs):
            return ScoreForm(is_single, is_class, False, None)
        axes = (
            axis
            for axis in range(-1, -max(first.ndim, 2), -1)
            if all(sums_to_one(y if is_bounded else np.exp(y), axis) for y in outputs)
        )
        return ScoreForm(is_single, is_class, is_bounded, None if is_single else next(axes, None))

    @property
    def is_independent(self) -> bool:
        """Whether the output holds a probability for each of several labels, as sigmoids give."""
        return self.is_bounded and self.axis is None and not self.is_single

    def logits(self, values: Array) -> Array:
        """The values as logits, with the classes along the last axis."""
        if self.is_class:
            raise UnfitOutputError(
                f"The output is {values.dtype}{list(values.shape)}, which holds classes and no "
                "scores. Choose the logits with `output=`, or use top1_accuracy or top1_agreement."
            )
        if self.is_single:
            return self.two_classes(values[..., 0] if values.shape[-1:] == (1,) else values)
        values = np.moveaxis(values.astype(np.float32), self.axis or -1, -1)
        return _log(values) if self.is_bounded and self.axis else values

    def two_classes(self, values: Array) -> Array:
        """Turns each value into the logits of "no" and "yes", along a new last axis."""
        values = values.astype(np.float32)
        if self.is_bounded:  # Float32 cannot tell how far from 1 a probability of 1 is.
            return np.stack([_log(np.maximum(1 - values, 2.0**-25)), _log(values)], -1)
        return np.stack([np.zeros_like(values), values], -1)


def classes_of(labels: Array, shape: tuple[int, ...], count: int | None) -> Array:
    """The labels as whole numbers, one for each element of `shape`, in a flat array.

    Args:
        count: How many classes the model has, if that is known. Labels may then be one-hot.
    """
    if labels.dtype.kind in "SU":
        raise ValueError(
            f"The labels are strings, such as {str(labels.flat[0])!r}, and the model's classes are "
            "numbers. Save each label as the index of its class, or write your own Metric."
        )
    found = f"The labels are {labels.dtype}{list(labels.shape)}"
    if count and labels.shape == (*shape, count):
        sums = labels.sum(-1, dtype=np.float64)
        if (labels < 0).any() or ((abs(sums - 1) > 0.02) & (sums != 0)).any():
            raise ValueError(
                f"{found}, and not one-hot. Give one class for each row, or write your own Metric."
            )
        labels = np.where(sums == 0, -1, labels.argmax(-1))
    is_whole = not is_float(labels.dtype) or (labels == np.rint(labels)).all()
    if [n for n in labels.shape if n != 1] != [n for n in shape if n != 1] or not is_whole:
        raise ValueError(
            f"{found}. Give a class for each row: integers of the shape {list(shape)}."
        )
    if count and labels.max(initial=0) >= count:
        raise ValueError(f"There is a label {labels.max()}, and the model has {count} classes.")
    return labels.ravel().astype(int)


def _log(probabilities: Array) -> Array:
    return np.asarray(np.log(np.maximum(probabilities, _LEAST_PROBABILITY)))
