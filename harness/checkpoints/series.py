"""Sorts the finished saves of a run folder into series, one for each prefix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from jaxcross.harness.checkpoints import layout
from jaxcross.harness.checkpoints.step_names import StepName, parse_name, stem
from jaxcross.harness.storage import Entry

Save: TypeAlias = tuple[StepName, Entry]

# Batches and logs are kept in these formats as often as weights are.
_ALSO_DATA = (".npz", ".pkl", ".pickle", ".h5", ".pt", ".pth", ".index")


def series_in(entries: Sequence[Entry], prefix: str | None = None) -> dict[str, list[Save]]:
    """The finished saves by prefix, in order of number. With `prefix`, only that series."""
    named = ((parse_name(entry.name, prefix), entry) for entry in entries)
    saves = [(name, entry) for name, entry in named if name and _is_save(entry)]
    if prefix is None:
        saves = _without_lookalikes(saves, entries)
    series: dict[str, list[Save]] = {}
    for name, entry in sorted(saves, key=lambda save: save[0].number):
        series.setdefault(name.prefix, []).append((name, entry))
    return {key: found for key, found in series.items() if not layout.is_draft_of(key, series)}


def _is_save(entry: Entry) -> bool:
    may_be = entry.is_folder or layout.is_weights_file(entry) or layout.starts_as_weights(entry)
    return may_be and layout.is_finished(entry)


def _without_lookalikes(saves: Sequence[Save], entries: Sequence[Entry]) -> list[Save]:
    """Drops the names that merely end in a number."""
    # Flax allows any prefix, but adds no suffix. So `layer1.npz` is part of a save, and so is
    # `ema2/` beside `params/`.
    joined = [entry for name, entry in saves if not name.is_set_apart]
    unnumbered = [entry for entry in entries if entry.is_folder and not parse_name(entry.name)]
    among_items = bool(joined and layout.items(unnumbered))
    saves = [
        (name, entry)
        for name, entry in saves
        if name.is_set_apart or (stem(entry.name) == entry.name and not among_items)
    ]
    # Beside checkpoint_10, a file such as batch_99.npz is no step.
    surer = [save for save in saves if save[0].is_usual or not save[1].name.endswith(_ALSO_DATA)]
    return surer or saves
