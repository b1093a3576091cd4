"""The search for a failure that a replay does not show.

A converter such as jax2onnx patches JAX and Flax while it traces, and then sees other operations
than JAX does. Those cannot be fed JAX's values, but the program can still be cut short.
"""

from __future__ import annotations

import pickle
from collections.abc import Sequence

from jaxcross.harness.explain import deferred
from jaxcross.harness.explain.records import SEEN_FILE, Cut, Probed, Seen, View
from jaxcross.harness.explain.search.draft import Draft, failure, place, quoted
from jaxcross.harness.explain.search.narrowing import MAX_COMBINATION, fewest
from jaxcross.harness.explain.search.prober import Prober
from jaxcross.harness.explain.search.symptoms import Symptom
from jaxcross.harness.explain.search.trail import Place
from jaxcross.reports.results import CellResult, Status

_NO_SCRIPT = "There is no reproducer but the model itself."


async def search_patched(
    prober: Prober, tops: Sequence[Place], cell: CellResult, symptom: Symptom, draft: Draft
) -> None:
    """Finds where the failure starts in the converter's own trace, and adds it to the draft."""
    seen_file = prober.cell.folder / SEEN_FILE
    for top in (top for top in tops if top.recording.scope.view is not View.API_CALLS):
        whole = top.cut(top.everything)
        seen_file.unlink(missing_ok=True)
        probed = await _first(prober, whole, None, symptom)
        if symptom.shows_in(probed.result):
            break
    else:
        draft.sentences.append(f"Nor does it when the converter traces it again. {_then(probed)}")
        return
    if not seen_file.exists():
        await _blame_call(prober, tops[0], cell, draft)
        return
    seen: list[Seen] = pickle.loads(seen_file.read_bytes())

    async def fails(count: int) -> bool:
        return symptom.shows_in((await _first(prober, whole, count, symptom)).result)

    if not seen or await fails(0):
        draft.sentences.append("It also fails when the model is traced but none of it is used.")
        return
    end = await fewest(fails, 0, len(seen))
    last = seen[end - 1]
    # Results can be compared with JAX's only where a call of the user's ends.
    step = [each.culprit for each in seen[:end] if each.step == last.step]
    draft.culprits = step[-MAX_COMBINATION:] if cell.status is Status.MISMATCH else [last.culprit]
    named = [e.culprit for e in seen[:end] if symptom.mentions(e.culprit.primitive.split(".")[-1])]
    draft.sentences += [
        f"As the converter itself traces it, the model {failure(cell, prober.cell.timeout)} once "
        f"it reaches {place(last.culprit)}.",
    ]
    if named and named[-1] not in draft.culprits:
        draft.culprits = [*draft.culprits, named[-1]]
        draft.sentences.append(
            f"The error names {named[-1].primitive}. The last before it is listed."
        )
    draft.sentences.append(_NO_SCRIPT)


async def _first(prober: Prober, whole: Cut, count: int | None, symptom: Symptom) -> Probed:
    compares = symptom.status is Status.MISMATCH
    probed = await prober.in_converter(
        lambda cell: deferred.probe_patched(cell, whole, count, compares)
    )
    return await prober.reviewed(whole, probed)


def _then(probed: Probed) -> str:
    if probed.result.status.is_ok:
        return "It then passes, so the failure may not be repeatable."
    return f"It then ends otherwise: {quoted(probed.result)}"


async def _blame_call(prober: Prober, top: Place, cell: CellResult, draft: Draft) -> None:
    """The converter fails before it has a trace, so only its traceback tells where."""
    arguments = (top.recording.scope, cell.traceback)
    raised_at, made = await prober.in_jax(deferred.failing_call(*arguments))
    where = f", in {raised_at}" * bool(raised_at)
    if not made:
        draft.sentences.append(f"The converter fails before it has traced the model{where}.")
        return
    loops = [index for index in made if top.recording.operations[index].bodies]
    firsts = {culprit.primitive: culprit for culprit in reversed(top.culprits(loops or made))}
    draft.culprits = list(firsts.values())[::-1][:MAX_COMBINATION]
    draft.sentences += [
        f"The converter fails while it traces {draft.culprits[0].source}{where}.",
        "Its traceback leads to the call that makes what is listed here.",
        _NO_SCRIPT,
    ]
