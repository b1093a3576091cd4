"""Converting the start of a model as the converter's own patches trace it."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax

from jaxcross.converters.jax_compat import is_jax_file
from jaxcross.harness.explain.pieces.describe import describe
from jaxcross.harness.explain.pieces.graph import JaxprGraph, graph_of, numbered
from jaxcross.harness.explain.pieces.replay import Replay, plain_spec, to_plain
from jaxcross.harness.explain.records import Cut, JaxprScope, PieceResult, TracedOperation
from jaxcross.harness.explain.tasks import scopes
from jaxcross.harness.explain.tasks.pieces import keep_for_review, reference_of, try_program
from jaxcross.harness.models.jaxprs.sources import call_site, lines_behind, located
from jaxcross.harness.tasks.attempt import judged
from jaxcross.harness.tasks.entry_row import load_entry
from jaxcross.harness.tasks.specs import CellSpec
from jaxcross.harness.tasks.start import make_converter
from jaxcross.harness.tracebacks import PACKAGE, is_users_file
from jaxcross.harness.verdicts.reference import Expectation, Reference
from jaxcross.harness.workers.child import provisional, stage
from jaxcross.reports.results import Status


def try_patched(cell: CellSpec, whole: Cut, count: int | None, compares: bool) -> PieceResult:
    """Tries the first `count` operations of the converter's trace, or all of them.

    Args:
        compares: Whether to output only the values that JAX's own trace has too, and judge them.
    """
    stage("cutting the program")
    row, converter = load_entry(cell.row).program, make_converter(cell.column)
    own = scopes.load_graph(whole.scope)
    samples = scopes.load_values(whole.scope, whole.values).samples
    piece = scopes.load_piece(whole) if compares else None
    compared = list(piece.outputs) if piece else []

    seen: tuple[TracedOperation, ...] | None = None

    def apply(weights: Any, *inputs: Any) -> list[Any]:
        nonlocal seen
        traced = jax.make_jaxpr(lambda: row.apply(weights, *inputs))()
        graph = graph_of(traced, whole.scope.inlined)
        steps = _steps(graph, own)
        order = {step: number for number, step in enumerate(dict.fromkeys(steps))}
        seen = tuple(
            TracedOperation(describe(graph, node, step[0]), order[step])
            for node, step in zip(graph.nodes, steps, strict=True)
        )
        provisional(seen)  # The converter may yet crash.
        replay = Replay(graph, (), {}).run(graph.nodes[:count])
        if count is None:
            return [to_plain(y) for y in replay.get(graph.outputs)]
        later = {n for node in graph.nodes[count:] for n in node.reads}.union(
            numbered(graph.outputs)
        )
        outputs = [n for node in graph.nodes[:count] for n in node.outputs if n in later]
        if compares:
            matching = _matching_values(graph, own)
            outputs = [number for number in outputs if number in matching]
            compared[:] = [matching[number] for number in outputs]
        return [to_plain(y) for y in replay.get(outputs) or inputs]

    # Which outputs there are to compare is known only once the converter has traced.
    fed = own.inputs[len(row.weights) :]
    trials = [Expectation(s.label, [s.arrays[number] for number in fed], [], []) for s in samples]
    done = try_program(cell, converter, replace(row, apply=apply), Reference([], trials))
    if not done.outputs:
        return PieceResult(done.result, traced=seen)
    if not (piece and compared):
        return PieceResult(replace(done.result, status=Status.PASS, message=""), traced=seen)
    piece = replace(piece, outputs=compared)
    reference = reference_of(piece, whole)
    done = judged(converter, done, reference)
    return PieceResult(done.result, keep_for_review(cell, piece, reference, done), traced=seen)


def failing_call(scope: JaxprScope, traceback: str) -> tuple[str, list[int]]:
    """Where in the model an error was raised while it was traced.

    Returns:
        The innermost line of the traceback, and the operations that JAX alone makes in the
        innermost call of the traceback that makes any.
    """
    frames = [(file, int(n)) for file, n in re.findall(r'File "(.+)", line (\d+)', traceback)]
    behind = [lines_behind(node.chain) for node in scopes.load_graph(scope).nodes]
    for frame in reversed(frames):
        ours = Path(frame[0]).is_relative_to(PACKAGE) and not is_users_file(frame[0])
        made = [index for index, lines in enumerate(behind) if frame in lines]
        if made and not ours and not is_jax_file(frame[0]):
            return located(*frames[-1]), made
    return located(*frames[-1]) if frames else "", []


def _steps(graph: JaxprGraph, own: JaxprGraph) -> list[tuple[Any, int]]:
    """For each operation, the call in the user's code that made it, and which run of that call.

    The user's code runs the same way with patches as without, so both traces have these steps.
    """
    # A patch may be the user's code too. The model's is that which JAX's own trace runs.
    model = {code for node in own.nodes for code, _ in call_site(node.chain)}
    runs: Counter[Any] = Counter()
    steps: list[tuple[Any, int]] = []
    for node in graph.nodes:
        site = tuple(frame for frame in call_site(node.chain) if frame[0] in model)
        runs[site] += not steps or steps[-1][0] != site
        steps.append((site, runs[site]))
    return steps


def _matching_values(graph: JaxprGraph, own: JaxprGraph) -> dict[int, int]:
    """Pairs the outputs of each step in the two traces, where their types leave no doubt."""

    def types(of: JaxprGraph, numbers: list[int]) -> list[str]:
        return [str(plain_spec(of.avals[number])) for number in numbers]

    theirs, ours = _step_outputs(graph, own), _step_outputs(own, own)
    return {
        number: match
        for step, numbers in theirs.items()
        if types(graph, numbers) == types(own, ours.get(step, []))
        for number, match in zip(numbers, ours[step], strict=True)
    }


def _step_outputs(graph: JaxprGraph, own: JaxprGraph) -> dict[Any, list[int]]:
    pairs = list(zip(graph.nodes, _steps(graph, own), strict=True))
    makers = {number: step for node, step in pairs for number in node.outputs}
    wanted = {n for node, step in pairs for n in node.reads if makers.get(n, step) != step}
    outputs: dict[Any, list[int]] = {}
    for number in sorted(wanted.union(numbered(graph.outputs)).intersection(makers)):
        outputs.setdefault(makers[number], []).append(number)
    return outputs
