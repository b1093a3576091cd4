"""Getting a finding its reproducer: with as little of the user's data as will do, and run once."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from jaxcross.harness.explain import deferred
from jaxcross.harness.explain.records import SCRIPT_FILE, Cut, Script
from jaxcross.harness.explain.search.draft import Draft, failure, quoted
from jaxcross.harness.explain.search.prober import OutOfTimeError, Prober, StuckError
from jaxcross.harness.explain.search.symptoms import Symptom
from jaxcross.harness.explain.search.trail import Tried
from jaxcross.harness.tracebacks import PACKAGE
from jaxcross.reports.results import Status

# Writing the script may go on past the budget, so that the best piece so far is not lost.
_WRITING_SECONDS = 60.0


@dataclass(frozen=True)
class _Data:
    """What a reproducer runs on. `random_inputs` is None for the real weights and inputs."""

    random_inputs: bool | None
    words: str


# From the least of the user's data to the most.
_WITH_WEIGHTS = (
    _Data(True, "Its weights and float inputs are random."),
    _Data(False, "Its weights are random, but the real inputs had to stay."),
    _Data(None, "The real weights and constants had to stay, as random ones do not fail."),
)
_WITHOUT_WEIGHTS = (
    _Data(True, "It holds no weights, and any float inputs are random."),
    _Data(None, "It holds no weights, but the real inputs had to stay."),
)


async def reproduce(prober: Prober, tried: Tried, draft: Draft, files: Path, name: str) -> None:
    """Writes the reproducer into the folder `name` under `files`, and tells the draft of it."""
    route = PACKAGE / "templates" / "repro" / "routes" / f"{prober.column.name}.py.jinja"
    official = not prober.column.entry.is_plugin and route.exists()
    what = f"this part of {prober.cell.row.name} {failure(tried.result, prober.cell.timeout)}"
    about = [f"With {prober.column.name}, {what}."]
    if tried.result.status is not Status.MISMATCH:  # Its numbers are not those of random data.
        about.append(quoted(tried.result))
    script = Script(files / name, tried.sample, tuple(about), official)
    real = f"It holds the real {'weights and ' * tried.probed.weighted}inputs."
    try:
        try:
            words = await _confirmed(prober, tried, script)
            words = words or f"The reproducer did not fail in this way when it was run. {real}"
        except OutOfTimeError:
            await _write(prober, tried.cut, script)
            words = f"The budget ended before the reproducer was run. {real}"
    except StuckError as error:
        shutil.rmtree(script.folder, ignore_errors=True)
        draft.sentences.append(f"No reproducer could be written. {error}")
        return
    draft.sentences.append(words)
    draft.repro = f"{name}/{SCRIPT_FILE}"


async def _confirmed(prober: Prober, tried: Tried, script: Script) -> str | None:
    """Leaves the first script that fails in the folder, and says what it is."""
    symptom = Symptom.of(tried.result)
    assert symptom is not None
    for standalone in (True, False) if script.standalone else (False,):
        for data in _WITH_WEIGHTS if tried.probed.weighted else _WITHOUT_WEIGHTS:
            cut, sample = tried.cut, script.sample
            if data.random_inputs is not None:
                disguised = await _disguised(prober, tried, symptom, data.random_inputs)
                if disguised is None:
                    continue
                cut, sample = disguised, 0
            kept = await _write(prober, cut, replace(script, sample=sample, standalone=standalone))
            ran = await prober.in_converter(
                lambda cell: deferred.run_script(cell, script.folder, symptom.status)
            )
            # A script words a mismatch in NumPy's way, and not in the harness's.
            if (
                symptom.shows_in(ran.result)
                or ran.result.status is symptom.status is Status.MISMATCH
            ):
                words = f"The reproducer was run, and fails. {data.words}"
                words += " The constants inside its loops and calls are the real ones." * kept
                through = script.standalone and not standalone
                return words + " It needs jaxcross, as the plain calls did not fail." * through
    return None


async def _disguised(
    prober: Prober, tried: Tried, symptom: Symptom, inputs_too: bool
) -> Cut | None:
    """The piece on random values, unless its results are then right."""
    cut = replace(tried.cut, values=prober.new_file())
    try:
        await prober.in_jax(deferred.disguise(tried.cut, tried.sample, inputs_too, cut.values))
    except StuckError:
        return None
    # A script cannot tell rounding from a wrong result, and a probe can.
    if symptom.status is Status.MISMATCH and not symptom.shows_in((await prober.probe(cut)).result):
        return None
    return cut


async def _write(prober: Prober, cut: Cut, script: Script) -> bool:
    arguments = (prober.cell, cut, script)
    return bool(await prober.in_jax(deferred.write_script(*arguments), limit=_WRITING_SECONDS))
