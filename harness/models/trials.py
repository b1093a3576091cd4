"""The trials of a row, in outline. They depend only on the model, the seed and the row's name."""

from __future__ import annotations

import contextlib
import enum
import hashlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.ir.shape_specs import symbols_in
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
    trial_sizes,
)
from jaxcross.harness.verdicts.tolerance import Array, is_float

# The calibration batches that are drawn: usually, with a metric, and with state.
_CALIBRATION_BATCHES, _WITH_METRIC, _WITH_STATE = 16, 32, 64
_MOST_BATCHES = 128  # At most this many of the user's batches calibrate a file.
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
    ROUNDS = 14


@dataclass(frozen=True)
class Batch:
    """A batch of `--inputs`. The last batch of a file may overlap the one before."""

    inputs: Arrays
    labels: Array | None = None
    overlaps: bool = False


@dataclass(frozen=True)
class Trial:
    """A set of flat inputs to one function, followed by the initial state if there is one.

    Attributes:
        label: Names the trial in messages, with its sizes.
        after_calibration: Whether the trial also judges a model that was calibrated.
        drawn: Whether jaxcross made its values up.
        tunes: Whether a search may tune on it.
        batch: The batch of `--inputs` that the trial is, if any.
        sizes: The values of the symbolic dimensions.
        is_example: Whether the inputs are the example's own.
    """

    label: str
    inputs: Arrays
    after_calibration: bool = True
    drawn: bool = False
    tunes: bool = False
    batch: Batch | None = None
    sizes: Sizes = field(default_factory=dict)
    is_example: bool = False

    @property
    def labels(self) -> Array | None:
        """What `--inputs` gives for a metric."""
        return self.batch.labels if self.batch else None


@dataclass(frozen=True)
class TrialPlan:
    """A trial before JAX has run it.

    Attributes:
        inputs: The user's inputs. None if they are still to be drawn.
    """

    sizes: Sizes
    inputs: Arrays | None = None
    origin: str = ""
    after_calibration: bool = True
    tunes: bool = False
    batch: Batch | None = None

    def label(self, number: int | None = None) -> str:
        """Names the trial. Without a number, the name can open a sentence."""
        details = [f"{symbol}={size}" for symbol, size in sorted(self.sizes.items())]
        details += [self.origin] if self.origin else []
        name = "A trial" if number is None else f"trial {number}"
        return f"{name} ({', '.join(details)})" if details else name


@dataclass(frozen=True)
class Outline:
    """All that is settled before JAX runs a row.

    Attributes:
        plans: For each trial, what it should be, and then what may stand in for that.
        calibration: The user's batches. If there are none, they are still to be drawn.
        like: The inputs that draws start from.
        freedom: How far draws may go from those inputs.
        entropy: Seeds the draws.
        calibration_sizes: The sizes of each batch that is to be drawn.
        unchecked: For each size that cannot be tried, the message of its caveat.
    """

    plans: Sequence[Sequence[TrialPlan]]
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
        return any(plans[0].batch for plans in self.plans)

    @property
    def labels(self) -> tuple[str, ...]:
        """The trials' labels, as they are if JAX runs at every size that is wanted."""
        return tuple(plans[0].label(number) for number, plans in enumerate(self.plans, 1))

    def generator(self, *purpose: int) -> np.random.Generator:
        """Random numbers that no other purpose shares or shifts."""
        return np.random.default_rng([*self.entropy, len(purpose), *purpose])

    def given(self) -> list[Arrays]:
        """All the inputs that come from the user."""
        plans = itertools.chain(*self.plans)
        return [*(plan.inputs for plan in plans if plan.inputs is not None), *self.calibration]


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
    (rng,) = np.random.default_rng(list(entropy)).spawn(1)
    roles, unchecked = _roles(batches, tunes=model.harness.metric is not None), list[str]()
    plans = [[TrialPlan(own, model.inputs, "the example's inputs", not batches)]]
    plans += ([plan] for plan in _given_plans(program, batches, roles))
    wanted = max(1 if batches else count, MIN_SIZES if own else 1)
    ladders = trial_sizes(program, own, wanted, lambda s: bound(own, s)) if own else [[own]]
    for ladder in itertools.islice(itertools.cycle(ladders), 1, max(wanted, len(ladders))):
        plans.append(_sampled_plans(model, program, rng, ladder, unchecked))
    draws_integers = not all(is_float(x.dtype) for x in model.own_inputs)
    if count > 1 and draws_integers and not (model.harness.sample or batches):
        plans += [[TrialPlan(own)]] * (MIN_DISCRETE_TRIALS - len(plans))

    turns = _calibration_sizes(model, program, own)
    calibration = _real_calibration(batches, roles) or _sampled_batches(model, program, turns, own)
    note = f"Weak check: the constraints allow only {len(ladders)} of {MIN_SIZES} sizes."
    notes = (note,) if own and len(ladders) < MIN_SIZES else ()
    like, freedom = (
        (batches[0].inputs, Freedom.FLOATS) if batches else (model.inputs, Freedom.VALID)
    )
    return Outline(plans, calibration, like, freedom, entropy, notes, turns, tuple(unchecked))


def _given_plans(
    program: Program, batches: Sequence[Batch], roles: Sequence[Purpose]
) -> Iterator[TrialPlan]:
    for number, (batch, role) in enumerate(zip(batches, roles, strict=True), 1):
        origin = f"batch {number} of --inputs"
        sizes = _sizes(program, batch.inputs, f"The arrays in {origin}", UsageError)
        uses = role is Purpose.VERDICT, role is Purpose.TUNING
        yield TrialPlan(sizes, batch.inputs, origin, *uses, batch)


def _sampled_plans(
    model: FlatModel,
    program: Program,
    rng: np.random.Generator,
    ladder: Sequence[Sizes],
    unchecked: list[str],
) -> list[TrialPlan]:
    """Plans a trial at each size that `sample` takes. A size left out goes to `unchecked`."""
    plans = []
    for sizes in ladder:
        try:
            plans.append(TrialPlan(sizes, sampled(model, program, rng, sizes)))
        except Exception as error:  # A smaller size stands in.
            if sizes == ladder[-1] and not plans:
                raise
            if sizes == ladder[0]:
                unchecked.append(
                    f"{TrialPlan(sizes).label()} is left out, as `sample` raised "
                    f"{type(error).__name__}. Size its arrays from `dims` or, if that size is not "
                    "valid, add `polymorphic_constraints`."
                )
    return plans


def _calibration_sizes(model: FlatModel, program: Program, own: Sizes) -> list[Sizes]:
    count = _WITH_METRIC if model.harness.metric else _CALIBRATION_BATCHES
    count = _WITH_STATE if model.state_leaves else count
    return [own, own, own, _longer(program, own)] * (count // 4)


def _real_calibration(batches: Sequence[Batch], roles: Sequence[Purpose]) -> list[Arrays]:
    real = [b.inputs for b, role in zip(batches, roles, strict=True) if role is Purpose.CALIBRATION]
    return real[:: math.ceil(len(real) / _MOST_BATCHES) or 1]


def _sampled_batches(
    model: FlatModel, program: Program, turns: Sequence[Sizes], own: Sizes
) -> list[Arrays]:
    """Calibration batches from the harness's `sample`. Empty if it has none."""
    rng = calibration_generator()

    def batch_at(sizes: Sizes) -> Arrays | None:
        with contextlib.suppress(Exception):  # `sample` need not know other sizes.
            return sampled(model, program, rng, sizes)
        return sampled(model, program, rng, own)

    return list(filter(None, map(batch_at, turns)))


def calibration_generator(*purpose: int) -> np.random.Generator:
    """Random numbers that ignore the seed and the row's name, so every run writes the same file."""
    return np.random.default_rng([*b"calibration", *purpose])


def check_calibration_batch(model: FlatModel, batch: Arrays, number: int) -> None:
    """Raises a UsageError for a NaN, unless the example has one there on purpose."""
    for path, x, own in zip(model.input_paths, batch, model.inputs, strict=True):
        if is_float(x.dtype) and np.isnan(x).any() and not np.isnan(own).any():
            raise UsageError(
                f"Calibration batch {number} has NaN in {path}, and no range can be taken "
                "from that. Remove such rows from --inputs, or from what `sample` gives."
            )


def sampled(
    model: FlatModel, program: Program, rng: np.random.Generator, sizes: Sizes
) -> Arrays | None:
    """What the harness's `sample` gives, followed by the initial state. None if it has none."""
    if model.harness.sample is None:
        return None
    count = len(model.own_inputs)
    shapes = shapes_at(program, sizes)[:count]
    inputs = _checked(model, shapes, model.harness.sample(rng, Dims(sizes, shapes)))
    return [*inputs, *model.inputs[count:]]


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
        model.input_paths, inputs, shapes, model.inputs, strict=False
    ):
        if (found.shape, found.dtype) != (shape, own.dtype):
            raise ValueError(
                f"`sample` returned {found.dtype}{list(found.shape)} for {path}, "
                f"and this trial needs {own.dtype}{list(shape)}. Size it from `dims`."
            )
    return inputs
