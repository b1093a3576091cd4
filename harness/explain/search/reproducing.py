"""Writing a finding's reproducer with as little of the user's data as will do, and running it."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from jaxcross.harness.explain import deferred
from jaxcross.harness.explain.records import SCRIPT_FILE, Cut, ScriptSpec
from jaxcross.harness.explain.search.runner import (
    BudgetSpentError,
    PieceRunner,
    SearchStuckError,
    TriedPiece,
)
from jaxcross.harness.explain.search.symptoms import Symptom
from jaxcross.harness.explain.search.wording import FindingDraft, failure, quoted
from jaxcross.harness.tracebacks import PACKAGE
from jaxcross.reports.results import Status

# Writing the script may go on past the budget, so that the best piece so far is not lost.
_WRITING_SECONDS = 60.0


@dataclass(frozen=True)
class _DataChoice:
    """What a reproducer runs on. `random_inputs` is None for the real weights and inputs."""

    random_inputs: bool | None
    words: str


# From the least of the user's data to the most.
_WITH_WEIGHTS = (
    _DataChoice(True, "Its weights and float inputs are random."),
    _DataChoice(False, "Its weights are random, but the real inputs had to stay."),
    _DataChoice(None, "The real weights and constants had to stay, as random ones do not fail."),
)
_WITHOUT_WEIGHTS = (
    _DataChoice(True, "It holds no weights, and any float inputs are random."),
    _DataChoice(None, "It holds no weights, but the real inputs had to stay."),
)


async def reproduce(
    runner: PieceRunner, tried: TriedPiece, draft: FindingDraft, files: Path, name: str
) -> None:
    """Writes the reproducer into the folder `name` under `files`, and adds it to the draft."""
    route = PACKAGE / "templates" / "repro" / "routes" / f"{runner.column.name}.py.jinja"
    official = not runner.column.entry.is_plugin and route.exists()
    what = f"this part of {runner.cell.row.name} {failure(tried.result, runner.cell.timeout)}"
    about = [f"With {runner.column.name}, {what}."]
    if tried.result.status is not Status.MISMATCH:  # Its numbers are not those of random data.
        about.append(quoted(tried.result))
    script = ScriptSpec(files / name, tried.sample, tuple(about), official)
    real = f"It holds the real {'weights and ' if tried.outcome.has_weights else ''}inputs."
    try:
        try:
            words = await _confirmed(runner, tried, script)
            words = words or f"The reproducer did not fail in this way when it was run. {real}"
        except BudgetSpentError:
            await _write(runner, tried.cut, script)
            words = f"The budget ended before the reproducer was run. {real}"
    except SearchStuckError as error:
        shutil.rmtree(script.folder, ignore_errors=True)
        draft.sentences.append(f"No reproducer could be written. {error}")
        return
    draft.sentences.append(words)
    draft.repro = f"{name}/{SCRIPT_FILE}"


async def _confirmed(runner: PieceRunner, tried: TriedPiece, script: ScriptSpec) -> str | None:
    """Leaves the first script that fails in the folder, and says what it is."""
    symptom = Symptom.of(tried.result)
    assert symptom is not None
    for standalone in (True, False) if script.standalone else (False,):
        for data in _WITH_WEIGHTS if tried.outcome.has_weights else _WITHOUT_WEIGHTS:
            cut, sample = tried.cut, script.sample
            if data.random_inputs is not None:
                randomised = await _with_random_values(runner, tried, symptom, data.random_inputs)
                if randomised is None:
                    continue
                cut, sample = randomised, 0
            variant = replace(script, sample=sample, standalone=standalone)
            has_real_constants = await _write(runner, cut, variant)
            ran = await runner.in_converter(
                lambda cell: deferred.run_script(cell, script.folder, symptom.status)
            )
            # A script words a mismatch in NumPy's way, and not in the harness's.
            if (
                symptom.shows_in(ran.result)
                or ran.result.status is symptom.status is Status.MISMATCH
            ):
                words = f"The reproducer was run, and fails. {data.words}"
                if has_real_constants:
                    words += " The constants inside its loops and calls are the real ones."
                if script.standalone and not standalone:
                    words += " It needs jaxcross, as the plain calls did not fail."
                return words
    return None


async def _with_random_values(
    runner: PieceRunner, tried: TriedPiece, symptom: Symptom, inputs_too: bool
) -> Cut | None:
    """The piece on random values, unless its results are then right."""
    cut = replace(tried.cut, values=runner.new_file())
    try:
        await runner.in_jax(deferred.randomise(tried.cut, tried.sample, inputs_too, cut.values))
    except SearchStuckError:
        return None
    # A script cannot tell rounding from a wrong result, and a probe can.
    if symptom.status is Status.MISMATCH and not symptom.shows_in(
        (await runner.try_cut(cut)).result
    ):
        return None
    return cut


async def _write(runner: PieceRunner, cut: Cut, script: ScriptSpec) -> bool:
    return await runner.in_jax(deferred.write_script(runner.cell, cut, script), _WRITING_SECONDS)
