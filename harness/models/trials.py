"""The trials of a row, in outline. They depend only on the model, the seed and the row's name."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.program import Program
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models.draws import Freedom
from jaxcross.harness.models.flatten import FlatModel, flat_inputs
from jaxcross.harness.models.model import Dims
from jaxcross.harness.models.sizes import MIN_SIZES, Sizes, shapes_at, sizes_of, trial_sizes
from jaxcross.harness.verdicts.tolerance import is_float

CALIBRATION_BATCHES = 16
# Enough for a position to take both its ends, and for three flags to flip one by one.
MIN_DISCRETE_TRIALS = 6


@dataclass(frozen=True)
class Trial:
    """One set of flat inputs.

    Attributes:
        label: Names it in messages, with its sizes.
        after_calibration: Whether it also judges a model that was calibrated.
        drawn: Whether jaxcross made its values up.
    """

    label: str
    inputs: Arrays
    after_calibration: bool = True
    drawn: bool = False


@dataclass(frozen=True)
class Trials:
    """A row's trials, and the other batches on which a quantiser may calibrate."""

    trials: Sequence[Trial]
    calibration: Sequence[Arrays]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Draft:
    """What a trial may be.

    Attributes:
        inputs: The user's. None if they are still to be drawn.
    """

    sizes: Sizes
    inputs: Arrays | None = None
    origin: str = ""
    after_calibration: bool = True

    def label(self, number: int) -> str:
        """Its name, as the trial of this number."""
        details = [f"{symbol}={size}" for symbol, size in sorted(self.sizes.items())]
        details += [self.origin] if self.origin else []
        return f"trial {number} ({', '.join(details)})" if details else f"trial {number}"


@dataclass(frozen=True)
class Outline:
    """All that is settled before JAX runs a row.

    Attributes:
        drafts: For each trial, what it should be, and then what may stand in for that.
        calibration: The user's batches. If there are none, they are still to be drawn.
        like: The inputs that draws start from.
        freedom: How far they may go.
        entropy: Seeds them.
    """

    drafts: Sequence[Sequence[Draft]]
    calibration: Sequence[Arrays]
    like: Arrays
    freedom: Freedom
    entropy: bytes
    notes: tuple[str, ...] = ()

    def generator(self, *purpose: int) -> np.random.Generator:
        """Random numbers that no other purpose shares or shifts."""
        return np.random.default_rng([*self.entropy, len(purpose), *purpose])

    def given(self) -> list[Arrays]:
        """All the inputs that come from the user."""
        drafts = itertools.chain(*self.drafts)
        return [*(draft.inputs for draft in drafts if draft.inputs is not None), *self.calibration]


def outline_trials(
    model: FlatModel,
    program: Program,
    seed: int,
    count: int,
    batches: Sequence[Arrays] = (),
    bound: Callable[[Sizes, Sizes], bool] = lambda own, other: True,
) -> Outline:
    """The example's own inputs, then the user's `batches`, then drawn ones.

    A static row has `count` trials, or the user's batches in place of the drawn ones. A symbolic
    row runs at three sizes or more, and a row whose integers are drawn has more trials.

    Args:
        bound: Whether the row, which runs at the example's sizes, has room to run at others.
    """
    own = _sizes(program, model.inputs, "The example's inputs", ValueError)
    entropy = hashlib.sha256(f"{seed}:{program.name}".encode()).digest()
    for_trials, for_calibration = np.random.default_rng(list(entropy)).spawn(2)
    sample = model.harness.sample

    def sampled(rng: np.random.Generator, sizes: Sizes) -> Arrays | None:
        shapes = shapes_at(program, sizes)
        return sample and _checked(model, shapes, sample(rng, Dims(sizes, shapes)))

    def ladder(all_sizes: Sequence[Sizes]) -> list[Draft]:
        drafts = []
        for sizes in all_sizes:
            try:
                drafts.append(Draft(sizes, sampled(for_trials, sizes)))
            except Exception:  # `sample` need not know the large sizes.
                if sizes == all_sizes[-1] and not drafts:
                    raise
        return drafts

    # With real batches at hand, a calibrated model is judged on those that it has not seen.
    held_out = (len(batches) + 1) // 2
    drafts = [[Draft(own, model.inputs, "the example's inputs", not batches)]]
    for index, batch in enumerate(batches):
        origin = f"batch {index + 1} of --inputs"
        sizes = _sizes(program, batch, f"The arrays in {origin}", UsageError)
        drafts.append([Draft(sizes, batch, origin, index < held_out)])
    wanted = max(1 if batches else count, MIN_SIZES if own else 1)
    ladders = trial_sizes(program, own, wanted, lambda s: bound(own, s)) if own else [[own]]
    drafts += map(ladder, itertools.islice(itertools.cycle(ladders), 1, max(wanted, len(ladders))))
    if count > 1 and not (sample or batches or all(is_float(x.dtype) for x in model.inputs)):
        drafts += [[Draft(own)]] * (MIN_DISCRETE_TRIALS - len(drafts))

    drawn = (sampled(for_calibration, own) for _ in range(CALIBRATION_BATCHES))
    calibration = batches[held_out:] or [batch for batch in drawn if batch is not None]
    few = bool(own) and len(ladders) < MIN_SIZES
    note = f"Weak check: the constraints allow only {len(ladders)} of {MIN_SIZES} sizes."
    like, freedom = (batches[0], Freedom.FLOATS) if batches else (model.inputs, Freedom.VALID)
    return Outline(drafts, calibration, like, freedom, entropy, (note,) if few else ())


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
