"""The trials of a row, in outline. They depend only on the model, the seed and the row's name."""

from __future__ import annotations

import contextlib
import enum
import hashlib
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.program import Program
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models.draws import Freedom
from jaxcross.harness.models.flatten import FlatModel, flat_inputs
from jaxcross.harness.models.model import Dims
from jaxcross.harness.models.sizes import (
    LARGE_SIZES,
    MIN_SIZES,
    Sizes,
    shapes_at,
    sizes_of,
    symbols_in,
    trial_sizes,
)
from jaxcross.harness.verdicts.tolerance import Array, is_float

# Drawn for a model with no metric and for one with, and the most that are taken of real ones.
_CALIBRATION_BATCHES, _WITH_METRIC, _MOST_BATCHES = 16, 32, 128
_MOST_ELEMENTS = 2**18
# Enough for a position to take both its ends, and for three flags to flip one by one.
MIN_DISCRETE_TRIALS = 6


class Purpose(enum.IntEnum):
    """What inputs are drawn for."""

    TRIALS = 0
    CALIBRATION = 1
    VERDICT = 11
    TUNING = 12
    LONG_RUN = 13


@dataclass(frozen=True)
class Batch:
    """One of the user's. The last of a file may overlap the one before."""

    inputs: Arrays
    labels: Array | None = None
    overlaps: bool = False


@dataclass(frozen=True)
class Trial:
    """One set of flat inputs.

    Attributes:
        label: Names it in messages, with its sizes.
        after_calibration: Whether it also judges a model that was calibrated.
        drawn: Whether jaxcross made its values up.
        tunes: Whether a search may tune on it.
        batch: The user's, if it is from `--inputs`.
    """

    label: str
    inputs: Arrays
    after_calibration: bool = True
    drawn: bool = False
    tunes: bool = False
    batch: Batch | None = None


@dataclass(frozen=True)
class Trials:
    """A row's trials, and the other batches on which a quantiser may calibrate.

    Attributes:
        real_calibration: Whether those are the user's, from `--inputs` or `sample`.
        judged_on_calibration: Whether no trial could be found that is not among them.
    """

    trials: Sequence[Trial]
    calibration: Sequence[Arrays]
    notes: tuple[str, ...] = ()
    real_calibration: bool = True
    judged_on_calibration: bool = False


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
    tunes: bool = False
    batch: Batch | None = None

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
        calibration_sizes: Those of each batch that is to be drawn.
        unchecked: For each size that cannot be tried, the message of its caveat.
    """

    drafts: Sequence[Sequence[Draft]]
    calibration: Sequence[Arrays]
    like: Arrays
    freedom: Freedom
    entropy: bytes
    notes: tuple[str, ...] = ()
    calibration_sizes: Sequence[Sizes] = ()
    unchecked: tuple[str, ...] = ()

    @property
    def is_given(self) -> bool:
        """Whether the row has `--inputs`."""
        return any(drafts[0].batch for drafts in self.drafts)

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
    batches: Sequence[Batch] = (),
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
    (for_trials,) = np.random.default_rng(list(entropy)).spawn(1)
    sample, unchecked = model.harness.sample, list[str]()

    def ladder(all_sizes: Sequence[Sizes]) -> list[Draft]:
        drafts = []
        for sizes in all_sizes:
            try:
                drafts.append(Draft(sizes, sampled(model, program, for_trials, sizes)))
            except Exception as error:  # A smaller size stands in.
                if sizes == all_sizes[-1] and not drafts:
                    raise
                if sizes == all_sizes[0]:
                    unchecked.append(
                        f"A trial{Draft(sizes).label(0).removeprefix('trial 0')} is left out, as "
                        f"`sample` raised {type(error).__name__}. Size its arrays from `dims` or, "
                        "if that size is not valid, add `polymorphic_constraints`."
                    )
        return drafts

    roles = _roles(batches, tunes=model.harness.metric is not None)
    drafts = [[Draft(own, model.inputs, "the example's inputs", not batches)]]
    for index, (batch, role) in enumerate(zip(batches, roles, strict=True)):
        origin = f"batch {index + 1} of --inputs"
        sizes = _sizes(program, batch.inputs, f"The arrays in {origin}", UsageError)
        uses = role is Purpose.VERDICT, role is Purpose.TUNING
        drafts.append([Draft(sizes, batch.inputs, origin, *uses, batch)])
    wanted = max(1 if batches else count, MIN_SIZES if own else 1)
    ladders = trial_sizes(program, own, wanted, lambda s: bound(own, s)) if own else [[own]]
    drafts += map(ladder, itertools.islice(itertools.cycle(ladders), 1, max(wanted, len(ladders))))
    if count > 1 and not (sample or batches or all(is_float(x.dtype) for x in model.inputs)):
        drafts += [[Draft(own)]] * (MIN_DISCRETE_TRIALS - len(drafts))

    count = _WITH_METRIC if model.harness.metric else _CALIBRATION_BATCHES
    real = [b.inputs for b, role in zip(batches, roles, strict=True) if role is Purpose.CALIBRATION]
    turns = [own, own, own, _longer(program, own)] * (count // 4)
    for_calibration = calibration_generator()

    def batch_at(sizes: Sizes) -> Arrays | None:
        with contextlib.suppress(Exception):  # `sample` need not know other sizes.
            return sampled(model, program, for_calibration, sizes)
        return sampled(model, program, for_calibration, own)

    drawn = map(batch_at, turns)
    calibration = real[:: math.ceil(len(real) / _MOST_BATCHES) or 1] or list(filter(None, drawn))
    few = bool(own) and len(ladders) < MIN_SIZES
    note = f"Weak check: the constraints allow only {len(ladders)} of {MIN_SIZES} sizes."
    like, freedom = (
        (batches[0].inputs, Freedom.FLOATS) if batches else (model.inputs, Freedom.VALID)
    )
    notes = (note,) if few else ()
    return Outline(drafts, calibration, like, freedom, entropy, notes, turns, tuple(unchecked))


def calibration_generator(*purpose: int) -> np.random.Generator:
    """It has no part of the seed or the row's name, so that every run writes the same file."""
    return np.random.default_rng([*b"calibration", *purpose])


def checked_calibration(model: FlatModel, batches: Sequence[Arrays]) -> list[Arrays]:
    """Raises a UsageError for a NaN, unless the example has one there on purpose."""
    for number, batch in enumerate(batches, 1):
        for path, x, own in zip(model.input_paths, batch, model.inputs, strict=True):
            if is_float(x.dtype) and np.isnan(x).any() and not np.isnan(own).any():
                raise UsageError(
                    f"Calibration batch {number} has NaN in {path}, and no range can be taken "
                    "from that. Remove such rows from --inputs, or from what `sample` gives."
                )
    return list(batches)


def sampled(
    model: FlatModel, program: Program, rng: np.random.Generator, sizes: Sizes
) -> Arrays | None:
    """What the harness's `sample` gives, if it has one."""
    sample, shapes = model.harness.sample, shapes_at(program, sizes)
    return sample and _checked(model, shapes, sample(rng, Dims(sizes, shapes)))


def _longer(program: Program, own: Sizes) -> Sizes:
    """Longer texts and larger images have other ranges. Larger batches have not."""
    inner = symbols_in(", ".join(str(spec.shape[1:]) for spec in program.input_specs))
    for least in (LARGE_SIZES[0], 0):
        sizes = {symbol: max(least, 2 * n) if symbol in inner else n for symbol, n in own.items()}
        shapes = shapes_at(program, sizes)
        if sizes_of(program, shapes) and sum(map(math.prod, shapes)) <= _MOST_ELEMENTS:
            return sizes
    return own


def _roles(batches: Sequence[Batch], tunes: bool) -> list[Purpose]:
    """The first half judges a calibrated model. Calibration and tuning take turns in the rest."""
    whole = sum(not batch.overlaps for batch in batches)
    turns = (Purpose.CALIBRATION, Purpose.TUNING) if tunes else (Purpose.CALIBRATION,)
    roles = [Purpose.VERDICT] * ((whole + 1) // 2)
    roles += itertools.islice(itertools.cycle(turns), whole // 2)
    return roles + roles[-1:] * (len(batches) - whole)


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
