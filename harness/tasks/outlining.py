"""Planning a row's trials from its traces and from `--inputs`, before JAX runs anything."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.program import Program
from jaxcross.converters.stateful import StatefulProgram
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models.decoder.language import PREFILL
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.runs.scenario import asks_for
from jaxcross.harness.models.runs.texts import read_passages
from jaxcross.harness.models.scoring import takes_labels
from jaxcross.harness.models.sizes import memory_bound
from jaxcross.harness.models.trials import Batch, Outline, outline_trials
from jaxcross.harness.verdicts.judge import judge
from jaxcross.harness.verdicts.reference import Reference
from jaxcross.harness.verdicts.tolerance import Array
from jaxcross.harness.workers.child import stage


def outlines_of(
    model: Model,
    program: StatefulProgram,
    seed: int,
    count: int,
    batches: Mapping[str, Sequence[Batch]],
    traces: Mapping[str, Any],
) -> dict[str, Outline]:
    """Outlines each entry point's inputs. Its trace, where given, bounds their sizes."""
    outlines = {}
    for name, entry in model.entries.items():
        given = batches.get(name, ())
        bound = memory_bound(traces[name]) if name in traces else lambda own, other: True
        outline = outline_trials(entry, program.entries[name], seed, count, given, bound)
        outlines[name] = replace(outline, notes=(*outline.notes, *_unused_labels(model, given)))
    return outlines


def given_batches(
    model: Model, program: StatefulProgram, location: str | None, scratch: Path, shuffles: bool
) -> dict[str, list[Batch]]:
    """Reads `--inputs` for each entry point that it fits. Large arrays are mapped in `scratch`.

    Raises:
        UsageError: The data fits no entry point.
    """
    if location is None:
        return {}
    if model.language:
        passages = read_passages(model.language, location)
        return {PREFILL: [Batch([text, *model.state]) for text in passages]}
    shuffles &= model.is_plain or asks_for(model, "inputs")  # Consecutive calls keep their order.
    found, errors = dict[str, list[Batch]](), dict[str, UsageError]()
    for name in [n for n, entry in model.entries.items() if entry.own_inputs] or model.entries:
        try:
            found[name] = _read(model, name, program.entries[name], location, scratch, shuffles)
        except UsageError as error:
            errors[name] = error
    if found:
        return found
    if len({str(error) for error in errors.values()}) == 1:
        raise next(iter(errors.values()))
    raise UsageError("\n".join(f"For the entry point {n}: {error}" for n, error in errors.items()))


def _read(
    model: Model, name: str, program: Program, location: str, scratch: Path, shuffles: bool
) -> list[Batch]:
    from jaxcross.harness.checkpoints.inputs import read_inputs

    own = model.entries[name].own_inputs
    batches = read_inputs(
        location,
        program.input_paths[: len(own)],
        program.input_specs[: len(own)],
        scratch,
        next((len(x) for x in own if x.ndim), 0),
        (program.names().inputs or ())[: len(own)],
        functools.partial(_rows_are_samples, model, name) if shuffles else None,
    )
    return [Batch([*xs, *model.state], labels, overlaps) for xs, labels, overlaps in batches]


def _rows_are_samples(model: Model, entry: str, batch: Arrays, cut: Sequence[int]) -> bool:
    """Whether reordering a batch's rows at most reorders the entry point's outputs."""
    stage("running a batch of --inputs in two orders")
    count, run = len(batch[cut[0]]), model.functions[entry].run
    order = np.roll(np.r_[0:count:2, 1:count:2], 1)
    reordered = [x[order] if index in cut else x for index, x in enumerate(batch)]

    def follows(own: Array, other: Array) -> bool:
        moved = [own.take(order, axis) for axis, size in enumerate(own.shape) if size == count]
        orders = (Reference.of([""], [("", [], [each])]) for each in (own, *moved))
        return any(not judge(each, [[other]]).fault for each in orders)

    return all(map(follows, run([*batch, *model.state]), run([*reordered, *model.state])))


def _unused_labels(model: Model, batches: Sequence[Batch]) -> Iterator[str]:
    metric = model.harness.metric
    if batches and batches[0].labels is not None and not (metric and takes_labels(metric)):
        cause = f"the metric {metric.title} takes none" if metric else "the model has no metric"
        yield (
            f"The labels among the inputs are not used, since {cause}. A metric such as "
            "jaxcross.metrics.top1_accuracy would judge lossy files by them."
        )
