"""Finds the steps of a training run from its listing, without reading weights or importing JAX."""

from __future__ import annotations

import itertools
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jaxcross.harness import storage
from jaxcross.harness.checkpoints import layout
from jaxcross.harness.checkpoints.series import Save, series_in
from jaxcross.harness.checkpoints.state_file import named_checkpoint, state_file_in
from jaxcross.harness.checkpoints.step_names import (
    FOREIGN,
    READABLE,
    Number,
    parse_name,
    parse_number,
)
from jaxcross.harness.errors import UsageError
from jaxcross.harness.storage import Entry, Location


@dataclass(frozen=True)
class Step:
    """One saved set of weights. `number` is None if its name has none."""

    number: Number | None
    location: str


def find_steps(location: Location) -> list[Step]:
    """The finished steps in a file, a step folder or a run folder. The latest comes last.

    `RUN/PREFIX*` means the steps in RUN that are named by that prefix and a number.

    Raises:
        UsageError: There is none, there are several series, or a state file names a missing step.
    """
    if os.fspath(location).endswith("*"):
        return _steps_by_prefix(os.fspath(location))
    given = storage.describe(location)
    if layout.ORBAX_UNFINISHED in given.name:
        raise UsageError(f"{given.location} is an unfinished save. Give its run folder instead.")
    if not given.is_folder:
        return [_step(given)]
    entries = storage.list_folder(location)
    if not layout.is_orbax(entries):
        series = series_in(entries)
        if state_file := state_file_in(entries):
            name = parse_name(named_checkpoint(state_file))
            # A save with no number, such as `final.npz`, belongs to no series.
            saves = series.get(name.prefix, []) if name else []
            return _up_to_current(_steps(saves), state_file, entries)
        if len(series) > 1:
            raise UsageError(
                f"{given.location} holds {len(series)} series of checkpoints, so none is the "
                f"latest. Choose one:{_choices(given.location, series)}"
            )
        if series:
            return _steps(*series.values())
    if layout.holds_weights(entries):
        return [_step(given)]
    names = [entry.name for entry in entries]
    held = ", ".join(names if len(names) <= 8 else [*names[:8], "..."]) or "nothing"
    raise UsageError(
        f"{given.location} holds no finished checkpoint (it holds {held}). Give a file or a folder "
        "in Orbax, Flax msgpack, safetensors or npz, or a run folder with steps such as 10/, "
        "checkpoint_10 or step_10.safetensors."
    )


def select_steps(location: Location, wanted: str | Number = "latest") -> list[Step]:
    """The steps that `--checkpoint_step` asks for: `latest`, `all` or a number."""
    wanted = str(wanted).strip()
    if wanted not in ("latest", "all") and parse_number(wanted) is None:
        raise UsageError(f"--checkpoint_step must be latest, all or a number, not {wanted!r}.")
    steps = find_steps(location)
    chosen = steps
    if wanted != "all":
        number = steps[-1].number if wanted == "latest" else parse_number(wanted)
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


def _steps_by_prefix(pattern: str) -> list[Step]:
    folder, slash, prefix = pattern.removesuffix("*").rpartition("/")
    folder = folder or slash or "."
    entries = storage.list_folder(folder)
    saves = series_in(entries, prefix).get(prefix)
    if not saves:
        others = _choices(folder, series_in(entries))
        raise UsageError(
            f"{folder} holds no finished checkpoint that is named {prefix!r} and a number. "
            + (f"Choose one of its series:{others}" if others else "Check the folder.")
        )
    state_file = state_file_in(entries)
    if state_file and parse_name(named_checkpoint(state_file), prefix):
        return _up_to_current(_steps(saves), state_file, entries)
    return _steps(saves)


def _choices(folder: str, series: Mapping[str, Sequence[Save]]) -> str:
    lines = [
        f"\n  --checkpoint={shlex.quote(storage.join(folder, f'{prefix}*'))}"
        f"  (up to {saves[-1][1].name})"
        for prefix, saves in sorted(series.items())
    ]
    return "".join(lines[:20]) + (f"\n  and {len(lines) - 20} more" if len(lines) > 20 else "")


def _step(entry: Entry) -> Step:
    name = parse_name(entry.name)
    return Step(name.number if name and name.is_set_apart else None, entry.location)


def _steps(saves: Sequence[Save]) -> list[Step]:
    """Turns saves into steps, leaving out `step_10.pkl` where `step_10.npz` is beside it."""
    readable = {name for name, entry in saves if not entry.name.endswith(FOREIGN)}
    return [
        Step(name.number, entry.location)
        for name, entry in saves
        if name not in readable or not entry.name.endswith(FOREIGN)
    ]


def _up_to_current(
    steps: Sequence[Step], state_file: Entry, entries: Sequence[Entry]
) -> list[Step]:
    """The steps up to the one that the state file names. Higher ones are from an earlier run."""
    entry = _named_entry(state_file, entries)
    current = next((step for step in steps if step.location == entry.location), _step(entry))
    return [*(step for step in steps if (step.number or 0) < (current.number or 0)), current]


def _named_entry(state_file: Entry, entries: Sequence[Entry]) -> Entry:
    """The one finished save that a state file names. Raises `UsageError` if there is not one."""
    name = named_checkpoint(state_file)
    # A state file gives a prefix, to which the format may have added its suffix.
    suffixed = {name + end for end in (*READABLE, *FOREIGN)}
    named = [e for e in entries if e.name == name] or [e for e in entries if e.name in suffixed]
    finished = list(filter(layout.is_finished, named))
    finished = [entry for entry in finished if not entry.name.endswith(FOREIGN)] or finished
    if len(finished) == 1:
        return finished[0]
    problem = "there in several formats" if finished else "unfinished" if named else "missing"
    every = list(itertools.chain(*map(_steps, series_in(entries).values())))
    raise UsageError(
        f"The state file {state_file.location} names {name}, which is {problem}. The folder's "
        f"steps are: {_numbers(every)}. Mend the state file, or give the path of the step itself."
    )


def _numbers(steps: Sequence[Step]) -> str:
    return ", ".join(str(step.number) for step in steps if step.number is not None) or "none"
