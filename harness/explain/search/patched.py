"""The search for a failure that a replay does not show.

A converter such as jax2onnx patches JAX and Flax while it traces, and then sees other operations
than JAX does. Those cannot be fed JAX's values, but the program can still be cut short.
"""

from __future__ import annotations

from collections.abc import Sequence

from jaxcross.harness.explain import deferred
from jaxcross.harness.explain.records import Cut, PieceResult, TracedOperation, View
from jaxcross.harness.explain.search.narrowing import MAX_COMBINATION, fewest
from jaxcross.harness.explain.search.runner import PieceRunner, SearchScope
from jaxcross.harness.explain.search.symptoms import Symptom
from jaxcross.harness.explain.search.wording import FindingDraft, failure, place, quoted
from jaxcross.reports.results import CellResult, Status

_NO_SCRIPT = "There is no reproducer but the model itself."


async def search_patched(
    runner: PieceRunner,
    programs: Sequence[SearchScope],
    cell: CellResult,
    symptom: Symptom,
    draft: FindingDraft,
) -> None:
    """Finds where the failure starts in the converter's own trace, and adds it to the draft."""
    for program in (p for p in programs if p.recording.scope.view is not View.API_CALLS):
        whole = program.cut(program.everything)
        tried = await _try_prefix(runner, whole, None, symptom)
        if symptom.shows_in(tried.result):
            break
    else:
        then = "It then passes, so the failure may not be repeatable."
        if not tried.result.status.is_ok:
            then = f"It then ends otherwise: {quoted(tried.result)}"
        draft.sentences.append(f"Nor does it when the converter traces it again. {then}")
        return

    async def fails(count: int) -> bool:
        return symptom.shows_in((await _try_prefix(runner, whole, count, symptom)).result)

    if tried.traced is None:
        await _blame_call(runner, programs[0], cell, draft)
    elif not tried.traced or await fails(0):
        draft.sentences.append("It also fails when the model is traced but none of it is used.")
    else:
        end = await fewest(fails, 0, len(tried.traced))
        _blame_last(tried.traced[:end], failure(cell, runner.cell.timeout), symptom, draft)


async def _try_prefix(
    runner: PieceRunner, whole: Cut, count: int | None, symptom: Symptom
) -> PieceResult:
    """Tries the first `count` operations of the converter's trace, or all of them."""
    compares = symptom.status is Status.MISMATCH
    tried = await runner.in_converter(lambda c: deferred.try_patched(c, whole, count, compares))
    return await runner.reviewed(whole, tried)


def _blame_last(
    prefix: Sequence[TracedOperation], failing: str, symptom: Symptom, draft: FindingDraft
) -> None:
    """Blames the end of the shortest prefix that fails."""
    last = prefix[-1]
    draft.culprits = [last.culprit]
    if symptom.status is Status.MISMATCH:  # Results are compared only where a user's call ends.
        draft.culprits = [op.culprit for op in prefix if op.step == last.step][-MAX_COMBINATION:]
    draft.sentences.append(
        f"As the converter itself traces it, the model {failing} once it reaches "
        f"{place(last.culprit)}."
    )
    named = [op.culprit for op in prefix if symptom.mentions(op.culprit.primitive.split(".")[-1])]
    if named and named[-1] not in draft.culprits:
        draft.culprits = [*draft.culprits, named[-1]]
        draft.sentences.append(
            f"The error names {named[-1].primitive}. The last before it is listed."
        )
    draft.sentences.append(_NO_SCRIPT)


async def _blame_call(
    runner: PieceRunner, program: SearchScope, cell: CellResult, draft: FindingDraft
) -> None:
    """Blames what the traceback leads to, for a converter that fails before it has a trace."""
    recording = program.recording
    raised_at, made = await runner.in_jax(deferred.failing_call(recording.scope, cell.traceback))
    where = f", in {raised_at}" if raised_at else ""
    if not made:
        draft.sentences.append(f"The converter fails before it has traced the model{where}.")
        return
    loops = [index for index in made if recording.operations[index].bodies]
    firsts = {culprit.primitive: culprit for culprit in reversed(program.culprits(loops or made))}
    draft.culprits = list(firsts.values())[::-1][:MAX_COMBINATION]
    draft.sentences += [
        f"The converter fails while it traces {draft.culprits[0].source}{where}.",
        "Its traceback leads to the call that makes what is listed here.",
        _NO_SCRIPT,
    ]
