"""Getting a finding its reproducer: with as little of the user's data as will do, and run once."""

from __future__ import annotations

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxcross.harness.explain.records import SCRIPT_FILE, Cut, Probed, Recording, Script
from jaxcross.harness.explain.search.draft import Draft, failure, quoted
from jaxcross.harness.explain.search.prober import OutOfTimeError, Prober, StuckError
from jaxcross.harness.explain.search.symptoms import Symptom
from jaxcross.harness.tracebacks import PACKAGE
from jaxcross.reports.results import Status

# Writing the script may go on past the budget, so that the best piece so far is not lost.
_WRITING_SECONDS = 60.0


@dataclass(frozen=True)
class Failing:
    """A piece that fails, and how."""

    recording: Recording
    cut: Cut
    probed: Probed
    symptom: Symptom

    @property
    def sample(self) -> int:
        """The index of the sample that the failure names, or else of the first."""
        line = self.probed.result.message.partition("\n")[0]
        named = (re.search(rf"{re.escape(label)}[,:.]", line) for label in self.recording.labels)
        return next((index for index, found in enumerate(named) if found), 0)


@dataclass(frozen=True)
class _Data:
    """What a reproducer runs on. `random_inputs` is None for the real weights and inputs."""

    random_inputs: bool | None
    words: str


async def reproduce(prober: Prober, failing: Failing, draft: Draft, files: Path, name: str) -> None:
    """Writes the reproducer into the folder `name` under `files`, and tells the draft of it."""
    route = PACKAGE / "templates" / "repro" / "routes" / f"{prober.column.name}.py.jinja"
    official = not prober.column.entry.is_plugin and route.exists()
    result = failing.probed.result
    about = (
        f"With {prober.column.name}, this part of {prober.cell.row.name} "
        f"{failure(result, prober.cell.timeout)}.",
        quoted(result),
    )
    script = Script(files / name, failing.sample, about, official)
    choices = _choices(failing)
    try:
        try:
            words = await _confirmed(prober, failing, script, choices)
            words = words or "The reproducer did not fail in this way when it was run."
        except OutOfTimeError:
            await _write(prober, failing.cut, script)
            words = "The budget ended before the reproducer was run."
    except StuckError as error:
        shutil.rmtree(script.folder, ignore_errors=True)
        draft.sentences.append(f"No reproducer could be written. {error}")
        return
    if not words.startswith("The reproducer was run"):
        words += f" It holds the real {'weights and ' * failing.probed.weighted}inputs."
    draft.sentences.append(words)
    draft.repro = f"{name}/{SCRIPT_FILE}"


def _choices(failing: Failing) -> list[_Data]:
    """From the least of the user's data to the most. A crash does not say if it had weights."""
    if failing.probed.inputs and not failing.probed.weighted:
        return [
            _Data(True, "Its floats are random."),
            _Data(None, "It holds no weights, but the real inputs had to stay."),
        ]
    return [
        _Data(True, "Its weights and its other floats are random."),
        _Data(False, "Its weights are random, but the real inputs had to stay."),
        _Data(None, "The real weights had to stay: it passes with random ones."),
    ]


async def _confirmed(
    prober: Prober, failing: Failing, script: Script, choices: Sequence[_Data]
) -> str | None:
    """Leaves the first script that fails in the folder, and says what it is."""
    for standalone in (True, False) if script.standalone else (False,):
        for data in choices:
            cut, sample = failing.cut, script.sample
            if data.random_inputs is not None:
                if (disguised := await _disguised(prober, failing, data.random_inputs)) is None:
                    continue
                cut, sample = disguised, 0
            kept = await _write(prober, cut, replace(script, sample=sample, standalone=standalone))
            status = failing.symptom.status
            ran = await prober.in_converter("repro.running:run", script.folder, status)
            if _same(failing.symptom, ran):
                words = f"The reproducer was run, and fails. {data.words}"
                words += " The constants inside its loops are the real ones." * kept
                through = script.standalone and not standalone
                return words + " It needs jaxcross, as the plain calls did not fail." * through
    return None


async def _disguised(prober: Prober, failing: Failing, inputs_too: bool) -> Cut | None:
    """The piece on random values, unless its results are then right."""
    cut = replace(failing.cut, values=prober.new_file())
    try:
        arguments = (failing.cut, failing.sample, inputs_too, cut.values)
        await prober.in_jax("tasks.survey:disguise", *arguments)
    except StuckError:
        return None
    # A script cannot tell rounding from a wrong result, and a probe can.
    if failing.symptom.status is Status.MISMATCH:
        return cut if failing.symptom.shows_in((await prober.probe(cut)).result) else None
    return cut


async def _write(prober: Prober, cut: Cut, script: Script) -> bool:
    arguments = (prober.cell, cut, script)
    return bool(await prober.in_jax("repro.writing:write", *arguments, limit=_WRITING_SECONDS))


def _same(symptom: Symptom, ran: Probed) -> bool:
    """A script words a mismatch in NumPy's way, and not in the harness's."""
    return symptom.shows_in(ran.result) or ran.result.status is symptom.status is Status.MISMATCH
