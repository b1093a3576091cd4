"""The inputs on which a row is checked. They depend only on the seed and the row's name."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.program import Program
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models.flatten import FlatModel, flat_inputs
from jaxcross.harness.models.model import Dims
from jaxcross.harness.models.sizes import MIN_SIZES, Sizes, shapes_at, sizes_of, trial_sizes
from jaxcross.harness.verdicts.tolerance import Array, is_float

CALIBRATION_BATCHES = 16
_DEFAULT_RANGE = (-1.0, 1.0)


@dataclass(frozen=True)
class Trial:
    """One set of flat inputs.

    Attributes:
        label: Names it in messages, with its sizes.
        after_calibration: Whether it also judges a model that was calibrated.
    """

    label: str
    inputs: Arrays
    after_calibration: bool = True


@dataclass(frozen=True)
class Trials:
    """A row's trials, and the other batches on which a quantiser may calibrate."""

    trials: Sequence[Trial]
    calibration: Sequence[Arrays]
    notes: tuple[str, ...] = ()


def draw_trials(
    model: FlatModel, program: Program, seed: int, count: int, batches: Sequence[Arrays] = ()
) -> Trials:
    """The example's own inputs, then the user's `batches`, then drawn ones.

    A static row has `count` trials, or the user's batches in place of the drawn ones. A symbolic
    row runs at three sizes or more.
    """
    own = _sizes(program, model.inputs, "The example's inputs", ValueError)
    name = hashlib.sha256(f"{seed}:{program.name}".encode()).digest()
    for_trials, for_calibration = np.random.default_rng(list(name)).spawn(2)
    like = batches[0] if batches else model.inputs

    def draw(rng: np.random.Generator, sizes: Sizes) -> Arrays:
        shapes = shapes_at(program, sizes)
        if model.harness.sample is None:
            return [_resample(rng, x, shape) for x, shape in zip(like, shapes, strict=True)]
        return _checked(model, shapes, model.harness.sample(rng, Dims(sizes, shapes)))

    # With real batches at hand, a calibrated model is judged on those that it has not seen.
    held_out = (len(batches) + 1) // 2
    drafts = [(own, "the example's inputs", model.inputs, not batches)]
    for index, batch in enumerate(batches):
        origin = f"batch {index + 1} of --inputs"
        sizes = _sizes(program, batch, f"The arrays in {origin}", UsageError)
        drafts.append((sizes, origin, batch, index < held_out))
    wanted = max(1 if batches else count, MIN_SIZES if own else 1)
    all_sizes = trial_sizes(program, own, wanted) if own else [own]
    for sizes in itertools.islice(itertools.cycle(all_sizes), 1, wanted):
        drafts.append((sizes, "", draw(for_trials, sizes), True))

    trials = [
        Trial(_label(number, sizes, origin), inputs, after_calibration)
        for number, (sizes, origin, inputs, after_calibration) in enumerate(drafts, 1)
    ]
    calibration = batches[held_out:] or [
        draw(for_calibration, own) for _ in range(CALIBRATION_BATCHES)
    ]
    few = bool(own) and len(all_sizes) < MIN_SIZES
    note = f"Weak check: the constraints allow only {len(all_sizes)} of {MIN_SIZES} sizes."
    return Trials(trials, calibration, (note,) if few else ())


def _sizes(program: Program, inputs: Arrays, what: str, error: type[ValueError]) -> Sizes:
    shapes = [x.shape for x in inputs]
    sizes = sizes_of(program, shapes)
    if sizes is None:
        rules = f" with {', '.join(program.constraints)}" if program.constraints else ""
        raise error(
            f"{what} have the shapes {', '.join(map(str, shapes))}, which do not fit "
            f"{', '.join(program.polymorphic_shapes)}{rules}. Change the inputs or the variant."
        )
    return sizes


def _label(number: int, sizes: Sizes, origin: str) -> str:
    details = [f"{symbol}={size}" for symbol, size in sorted(sizes.items())]
    details += [origin] if origin else []
    return f"trial {number} ({', '.join(details)})" if details else f"trial {number}"


def _resample(rng: np.random.Generator, example: Array, shape: tuple[int, ...]) -> Array:
    """New floats within the example's range. Other values are kept, repeated or cut to size."""
    kept = example
    for axis, size in enumerate(shape):
        if size != kept.shape[axis]:
            kept = kept.take(range(size), axis, mode="wrap")
    if not is_float(example.dtype):
        return kept.copy()
    if example.dtype.kind == "c":
        parts = [_resample(rng, np.asarray(part), shape) for part in (example.real, example.imag)]
        return np.asarray(parts[0] + 1j * parts[1], example.dtype)
    finite = example[np.isfinite(example)].astype(np.float64)
    varies = finite.size > 0 and finite.min() < finite.max()
    low, high = (finite.min(), finite.max()) if varies else _DEFAULT_RANGE
    # An infinity or a NaN in an example is put there on purpose, as a mask or a probe.
    drawn = np.asarray(rng.uniform(low, high, shape)).astype(example.dtype)
    return np.where(np.isfinite(kept), drawn, kept)


def _checked(model: FlatModel, shapes: Sequence[tuple[int, ...]], sampled: object) -> Arrays:
    """What `sample` returned, as flat arrays, if it is what the row takes."""
    if not isinstance(sampled, list | tuple):
        raise TypeError(f"`sample` must return a list of inputs, not {type(sampled).__name__}.")
    inputs = flat_inputs(sampled)
    if len(inputs) != len(shapes):
        raise ValueError(f"`sample` returned {len(inputs)} arrays. The model takes {len(shapes)}.")
    for path, found, shape, own in zip(
        model.input_paths, inputs, shapes, model.inputs, strict=True
    ):
        if (found.shape, found.dtype) != (shape, own.dtype):
            raise ValueError(
                f"`sample` returned {found.dtype}{list(found.shape)} for {path}, "
                f"and this trial needs {own.dtype}{list(shape)}. Size it from `dims`."
            )
    return inputs
