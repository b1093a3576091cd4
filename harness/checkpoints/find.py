"""Finds the steps of a training run from its listing, without reading weights or importing JAX."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from jaxcross.harness import storage
from jaxcross.harness.checkpoints import layout
from jaxcross.harness.checkpoints.state_file import named_checkpoint, state_file_in
from jaxcross.harness.errors import UsageError
from jaxcross.harness.storage import Entry, Location


@dataclass(frozen=True)
class Step:
    """One saved set of weights. `number` is None if its name has none."""

    number: int | None
    location: str


def find_steps(location: Location) -> list[Step]:
    """The finished steps in a file, a step folder or a run folder. The latest comes last.

    Raises:
        UsageError: There is none, or a state file names one that is missing.
    """
    given = storage.describe(location)
    if layout.ORBAX_UNFINISHED in given.name:
        raise UsageError(f"{given.location} is an unfinished save. Give its run folder instead.")
    if not given.is_folder:
        return [_step(given)]
    entries = storage.list_folder(location)
    if not layout.is_orbax(entries):
        steps = _numbered_steps(entries)
        if state_file := state_file_in(entries):
            return _up_to_current(steps, _current(state_file, entries, steps))
        if steps:
            return steps
    if layout.holds_weights(entries):
        return [_step(given)]
    names = [entry.name for entry in entries]
    held = ", ".join(names[:8] + ["..."] * (len(names) > 8)) or "nothing"
    raise UsageError(
        f"{given.location} holds no finished checkpoint (it holds {held}). Give a file or a folder "
        "in Orbax, Flax msgpack, safetensors or npz, or a run folder with steps such as 10/, "
        "checkpoint_10 or step_10.safetensors."
    )


def select_steps(location: Location, wanted: str | int = "latest") -> list[Step]:
    """The steps that `--checkpoint_step` asks for: `latest`, `all` or a number."""
    wanted = str(wanted).strip()
    if wanted not in ("latest", "all") and not wanted.isdecimal():
        raise UsageError(f"--checkpoint_step must be latest, all or a number, not {wanted!r}.")
    steps = find_steps(location)
    chosen = steps
    if wanted != "all":
        number = steps[-1].number if wanted == "latest" else int(wanted)
        chosen = [step for step in steps if step.number == number]
    if not chosen:
        raise UsageError(
            f"{location} has no step {wanted}. Its steps are: {_numbers(steps)}. Unfinished saves "
            "do not count, nor do steps above the one that a state file names."
        )
    for first, second in itertools.pairwise(chosen):
        if first.number == second.number:
            raise UsageError(
                f"Step {first.number} is there twice, as {first.location} and as "
                f"{second.location}. Give the path of the one that you mean."
            )
    return chosen


def _step(entry: Entry) -> Step:
    return Step(layout.step_number(entry.name), entry.location)


def _numbered_steps(entries: Sequence[Entry]) -> list[Step]:
    saves = [
        entry
        for entry in entries
        if layout.step_number(entry.name) is not None
        and (entry.is_folder or layout.is_weights_file(entry))
        and layout.is_finished(entry)
    ]
    # Beside checkpoint_10, a file such as batch_99.npz is no step.
    saves = [entry for entry in saves if layout.usual_number(entry.name) is not None] or saves
    steps = [_step(entry) for entry in _without_foreign_twins(saves)]
    return sorted(steps, key=lambda step: step.number or 0)


def _without_foreign_twins(saves: Sequence[Entry]) -> list[Entry]:
    """Drops `step_10.pkl` where `step_10.npz` stands beside it."""
    readable = [entry for entry in saves if not entry.name.endswith(layout.FOREIGN)]
    taken = {layout.step_number(entry.name) for entry in readable}
    return readable + [entry for entry in saves if layout.step_number(entry.name) not in taken]


def _current(state_file: Entry, entries: Sequence[Entry], steps: Sequence[Step]) -> Step:
    name = named_checkpoint(state_file)
    suffixes = (*layout.READABLE, *layout.FOREIGN)
    # A state file gives a prefix, to which the format may have added its suffix.
    named = [entry for entry in entries if entry.name == name] or [
        entry for entry in entries if entry.name in [name + suffix for suffix in suffixes]
    ]
    finished = _without_foreign_twins([entry for entry in named if layout.is_finished(entry)])
    if len(finished) == 1:
        return _step(finished[0])
    problem = "there in several formats" if finished else "unfinished" if named else "missing"
    raise UsageError(
        f"The state file {state_file.location} names {name}, which is {problem}. The folder's "
        f"steps are: {_numbers(steps)}. Mend the state file, or give the path of the step itself."
    )


def _up_to_current(steps: Sequence[Step], current: Step) -> list[Step]:
    """Higher steps are left from an earlier run in the same folder."""
    return [*(step for step in steps if (step.number or 0) < (current.number or 0)), current]


def _numbers(steps: Sequence[Step]) -> str:
    return ", ".join(str(step.number) for step in steps if step.number is not None) or "none"
