"""Converting the start of a model as the converter's own patches trace it."""

from __future__ import annotations

import pickle
from collections import Counter
from dataclasses import replace
from typing import Any

import jax

from jaxcross.harness.explain.pieces.describe import call_site, describe
from jaxcross.harness.explain.pieces.graph import Graph, graph_of, numbered
from jaxcross.harness.explain.pieces.piece import cut_out
from jaxcross.harness.explain.pieces.replay import Replay, plain_spec, to_plain
from jaxcross.harness.explain.records import SEEN_FILE, Cut, Probed, Seen
from jaxcross.harness.explain.tasks import scopes
from jaxcross.harness.explain.tasks.probe import keep_for_review, reference_of, try_program
from jaxcross.harness.matrix.specs import CellSpec
from jaxcross.harness.stages import loaded
from jaxcross.harness.stages.cell import Attempt, with_verdict
from jaxcross.harness.stages.start import make_converter
from jaxcross.harness.verdicts.judge import judge
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import Status


def probe(cell: CellSpec, whole: Cut, count: int | None, compares: bool) -> Probed:
    """Tries the first `count` operations of the converter's trace, or all of them.

    Args:
        compares: Whether to output only the values that JAX's own trace has too, and judge them.
    """
    stage("cutting the program")
    row, converter = loaded.load_row(cell.row).program, make_converter(cell.column)
    own = scopes.load_graph(whole.scope)
    piece = cut_out(own, scopes.load_values(whole.scope, whole.values), whole, row)
    comparable = compares and scopes.digest(own) == whole.digest
    compared = list(piece.outputs)

    def apply(weights: Any, *inputs: Any) -> list[Any]:
        traced = jax.make_jaxpr(lambda: row.apply(weights, *inputs))()
        graph = graph_of(traced, whole.scope.inlined)
        steps = _steps(graph)
        order = {step: number for number, step in enumerate(dict.fromkeys(steps))}
        seen = [Seen(describe(graph, n), order[s]) for n, s in zip(graph.nodes, steps, strict=True)]
        (cell.folder / SEEN_FILE).write_bytes(pickle.dumps(seen))
        replay = Replay(graph, (), {}).run(graph.nodes[:count])
        if count is None:
            return [to_plain(y) for y in replay.get(graph.outputs)]
        later = {n for node in graph.nodes[count:] for n in node.reads}.union(
            numbered(graph.outputs)
        )
        outputs = [n for node in graph.nodes[:count] for n in node.outputs if n in later]
        if compares:
            twins = _twins(graph, own) if comparable else {}
            outputs = [number for number in outputs if number in twins]
            compared[:] = [twins[number] for number in outputs]
        return [to_plain(y) for y in replay.get(outputs) or inputs]

    done = try_program(cell, converter, replace(row, apply=apply), reference_of(piece, whole))
    if not done.outputs:
        return Probed(done.result)
    if not (compares and compared):
        return Probed(replace(done.result, status=Status.PASS, message=""))
    piece = replace(piece, outputs=compared)
    floor, reference = converter.min_snr_db, reference_of(piece, whole)
    verdict = judge(reference, done.outputs, None if floor is None else float(floor))
    done = Attempt(with_verdict(done.result, verdict), done.outputs)
    return Probed(done.result, keep_for_review(cell, piece, reference, done))


def _steps(graph: Graph) -> list[tuple[Any, int]]:
    """For each operation, the call in the user's code that made it, and which run of that call.

    The user's code runs the same way with patches as without, so both traces have these steps.
    """
    runs: Counter[Any] = Counter()
    steps: list[tuple[Any, int]] = []
    for site in map(call_site, graph.nodes):
        runs[site] += not steps or steps[-1][0] != site
        steps.append((site, runs[site]))
    return steps


def _twins(graph: Graph, own: Graph) -> dict[int, int]:
    """Pairs the values that a step hands on in both traces, where their types leave no doubt."""

    def types(of: Graph, numbers: list[int]) -> list[str]:
        return [str(plain_spec(of.avals[number])) for number in numbers]

    theirs, ours = _handed_on(graph), _handed_on(own)
    return {
        number: twin
        for step, numbers in theirs.items()
        if types(graph, numbers) == types(own, ours.get(step, []))
        for number, twin in zip(numbers, ours[step], strict=True)
    }


def _handed_on(graph: Graph) -> dict[Any, list[int]]:
    pairs = list(zip(graph.nodes, _steps(graph), strict=True))
    makers = {number: step for node, step in pairs for number in node.outputs}
    wanted = {n for node, step in pairs for n in node.reads if makers.get(n, step) != step}
    handed: dict[Any, list[int]] = {}
    for number in sorted(wanted.union(numbered(graph.outputs)).intersection(makers)):
        handed.setdefault(makers[number], []).append(number)
    return handed
