"""What an output of a lossy file must reach where no metric decides.

There are two levels. Below the floors a file is ruined, and gets a NO. Above them it may still be
noisy enough for some metric to mind, and then it gets a caveat.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass

from jaxcross.harness.verdicts.variation import Variation, integer_flips
from jaxcross.reports.results import Caveat, CaveatKind
from jaxcross.reports.words import count

# A column's floor is set against an output's size, of which the part that varies may be small. So
# against that part it is lower by the allowance, but stays within these bounds. Healthy int8 files
# of DistilGPT2 and ResNet-18 have 17 to 19 dB there, where their floor is 21.
_ALLOWANCE_DB, _LOWEST_FLOOR_DB, _HIGHEST_FLOOR_DB = 6.0, 11.0, 24.0
# The worst of many channels lies far below their mean. It is ruined when half of it is noise.
# Another axis than the last may be time, and a first step may vary little, so it has more room.
_CHANNEL_FLOOR_DB, _OTHER_AXIS_FLOOR_DB = 6.0, 3.0
# Noise of under 2% of the variation moves about one decision in 200 across a threshold.
_QUIET_DB = 35.0
# In a finer precision or a plugin, noise is a doubt below both this and the column's floor.
_DOUBTFUL_DB = 30.0
# The shares of decisions that may flip: before a file is ruined, in a finer precision, in an
# output that may hold no scores at all, and in one that does.
_RUINOUS, _DOUBTFUL, _IF_SCORES, _QUIET = 0.5, 0.1, 0.05, 0.02
_LEAST_SAMPLES = 30

_GIVE_A_METRIC = (
    "Only a metric can tell whether that matters. Give the harness a `metric` that reads this "
    "output, such as one of jaxcross.metrics."
)


@dataclass(frozen=True)
class Sampling:
    """How a lossy cell's trials are to be read.

    Attributes:
        typical: The trials that are like the model's real inputs. None stands for all.
        further: How many of the last trials are further batches, whose noise is pooled.
        is_coarse: Whether the precision is int8 or int4, where noise must be shown to be harmless.
    """

    typical: Container[int] | None = None
    further: int = 0
    is_coarse: bool = False


def float_faults(path: str, output: Variation, floor: float) -> Iterator[str]:
    """The ways in which a float output is ruined."""
    lowest = min(floor, max(min(floor - _ALLOWANCE_DB, _HIGHEST_FLOOR_DB), _LOWEST_FLOOR_DB))
    if output.snr_db < lowest:
        yield f"{_ratio(path, output.snr_db)}, below the floor of {lowest:g} dB."
    for channel in output.worst_channels:
        lowest = min(floor, _CHANNEL_FLOOR_DB if channel.axis == -1 else _OTHER_AXIS_FLOOR_DB)
        if channel.snr_db < lowest:
            found = _ratio(f"{path}{channel}", channel.snr_db)
            yield f"{found}, below the floor of {lowest:g} dB for one channel."
    if output.is_distribution and output.top1_flips.exceed(_RUINOUS):
        yield f"{_flips(path, output)}."


def float_doubts(path: str, output: Variation, floor: float, is_coarse: bool) -> Iterator[Caveat]:
    """The reasons why a float output that is not ruined may still not do."""
    for doubt in _noise_doubts(path, output, floor, is_coarse):
        yield Caveat(CaveatKind.NOISE, f"{doubt}. {_GIVE_A_METRIC}")
    if is_coarse and output.samples < _LEAST_SAMPLES and (output.expected != output.found).any():
        yield _few_samples(path, output.samples)


def _noise_doubts(path: str, output: Variation, floor: float, is_coarse: bool) -> Iterator[str]:
    quiet = _QUIET_DB if is_coarse else min(floor, _DOUBTFUL_DB)
    if output.snr_db < quiet:
        yield _ratio(path, output.snr_db)
    least = quiet - _ALLOWANCE_DB  # For a part of the output.
    for channel in output.worst_channels:
        if channel.snr_db < least:
            yield _ratio(f"{path}{channel}", channel.snr_db)
    if (ratio := output.residual_snr_db()) < least:
        yield f"What {path} adds to the model's input has a signal-to-noise ratio of {ratio:.1f} dB"
    if output.has_ranks and (ratio := output.ranking_snr_db()) < least:
        yield f"What differs within a row of {path} has a signal-to-noise ratio of {ratio:.1f} dB"
    if output.is_distribution:
        if output.top1_flips.exceed(_QUIET if is_coarse else _DOUBTFUL):
            yield _flips(path, output)
    elif is_coarse and output.has_ranks and output.top1_flips.exceed(_IF_SCORES):
        yield _flips(path, output)


def integer_faults(path: str, output: Variation, min_agreement: float) -> Iterator[str]:
    """Where one value is common, as in a sparse mask, a file can agree mostly and know nothing.

    So the floor is that for two classes of one size, which differ by chance in half of the samples,
    and it rises where values differ less often by chance.
    """
    flips, by_chance = integer_flips(output)
    if by_chance and flips.exceed((1 - min_agreement) * min(1, 2 * by_chance)):
        yield (
            f"{path} differs from JAX's in {flips.count:,} of {count(flips.total, 'element')}. "
            f"JAX's values for other inputs would differ in {by_chance * flips.total:,.0f}."
        )


def integer_doubts(path: str, output: Variation, is_coarse: bool) -> Iterator[Caveat]:
    """The reasons why classes, tokens or other integers that come from floats may not do."""
    flips, by_chance = integer_flips(output)
    if is_coarse and flips.exceed(_QUIET * min(1, 2 * by_chance or 1)):
        found = f"{path} differs from JAX's in {flips.count:,} of {count(flips.total, 'element')}"
        yield Caveat(CaveatKind.NOISE, f"{found}. {_GIVE_A_METRIC}")
    if is_coarse and flips.total < _LEAST_SAMPLES:
        yield _few_samples(path, flips.total)


def _ratio(what: str, snr_db: float) -> str:
    return (
        f"Against what varies with the input, {what} has a signal-to-noise ratio of {snr_db:.1f} dB"
    )


def _flips(path: str, output: Variation) -> str:
    flips = output.top1_flips
    rows = count(flips.total, "row")
    return f"The largest element of {path} is not JAX's in {flips.count:,} of {rows}"


def _few_samples(path: str, samples: int) -> Caveat:
    return Caveat(
        CaveatKind.SAMPLES,
        f"The noise in {path} is known from only {count(samples, 'sample')}. Give more with "
        "--inputs, or a `sample` or a `scenario` whose inputs vary.",
    )
