"""JAX's own work for the search: listing a scope's operations, and computing their values."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxcross.harness.explain.pieces import bodies
from jaxcross.harness.explain.pieces.describe import describe
from jaxcross.harness.explain.pieces.graph import JaxprGraph, Origin, equations_in, name_of
from jaxcross.harness.explain.pieces.piece import result_of
from jaxcross.harness.explain.pieces.replay import Replay, from_plain, to_plain
from jaxcross.harness.explain.pieces.values import GraphArguments, Sample, Values, record
from jaxcross.harness.explain.records import Cut, JaxprScope, Operation, Recording
from jaxcross.harness.explain.tasks import scopes
from jaxcross.harness.models import store
from jaxcross.harness.models.sizes import sizes_of
from jaxcross.harness.tasks import model
from jaxcross.harness.tasks.entry_row import load_entry
from jaxcross.harness.tasks.specs import RowSpec
from jaxcross.harness.verdicts.tolerance import Array, is_float, widen
from jaxcross.harness.workers.child import stage

# The steps of a loop that are kept from one trial.
_KEPT_STEPS = 32


def prepare(row: RowSpec, builds: bool) -> None:
    """Runs JAX on a row whose cells came from the cache, or were checked on other machines."""
    row.folder.mkdir(parents=True, exist_ok=True)
    if builds:
        row.model.folder.mkdir(parents=True, exist_ok=True)
        model.build(row.model)
    model.trace(row)
    model.compute_reference(row)


def record_row(scope: JaxprScope, file: Path, first: str, lossy: bool, runs: bool) -> Recording:
    """Records a row's whole program.

    Args:
        first: The label of the trial that failed, which is recorded first.
        lossy: Whether the converter calibrates.
        runs: False if the converter refused the row, so that one trial will do.
    """
    stage("computing intermediate values")
    row = load_entry(scope.row)

    def entry(label: str, inputs: Sequence[Array], drawn: bool = False) -> GraphArguments:
        sizes = sizes_of(row.program, [x.shape for x in inputs]) or {}
        return GraphArguments(label, sizes, [*row.program.weights, *inputs], drawn)

    named = [trial for trial in row.trials if trial.label == first]
    judged = (trial for trial in row.trials if trial.after_calibration or not lossy)
    trials = list({trial.label: trial for trial in (*named, *judged)}.values())
    found = record(
        scopes.load_graph(scope),
        (entry(trial.label, trial.inputs, trial.drawn) for trial in trials[: None if runs else 1]),
        (entry("", batch) for batch in (row.calibration if lossy else ())),
    )
    # The weights come first among the values, and every worker has them already.
    others = {n: x for n, x in found.fixed.items() if n >= len(row.program.weights)}
    return _saved(scope, replace(found, fixed=others), file)


def record_body(scope: JaxprScope, outer_file: Path, file: Path) -> Recording:
    """Records a body, from the recording of the scope around it."""
    stage("computing intermediate values")
    outer_scope, (index, body) = replace(scope, path=scope.path[:-1]), scope.path[-1]
    outer, known = scopes.load_graph(outer_scope), scopes.load_values(outer_scope, outer_file)
    node = outer.nodes[index]

    def operands(sample: Sample) -> list[object]:
        given = ((n, from_plain(known.get(sample, n), outer.avals[n])) for n in node.reads)
        return Replay(outer, given, {}).get(node.inputs)

    def entries(samples: Sequence[Sample]) -> Iterator[GraphArguments]:
        for sample in samples:
            steps = list(bodies.entries(node, body, operands(sample), sample.sizes))
            kept = range(len(steps) - 1, -1, -math.ceil(len(steps) / _KEPT_STEPS) or -1)
            for step in sorted({0, *kept} if steps else ()):
                label = f"{sample.label} step {step + 1}" if len(steps) > 1 else sample.label
                yield GraphArguments(label, sample.sizes, steps[step], sample.drawn)

    real, first = list(entries(known.samples)), known.samples[0]
    taken = real or [
        GraphArguments(
            first.label, first.sizes, bodies.first_entry(node, body, operands(first)), first.drawn
        )
    ]
    found = record(scopes.load_graph(scope), taken, entries(known.calibration))
    return replace(_saved(scope, found, file), reached=bool(real))


def randomise(cut: Cut, index: int, inputs_too: bool, file: Path) -> None:
    """Records one sample of a piece with random weights, and maybe with random inputs."""
    stage("computing values from random weights")
    piece, rng = scopes.load_piece(cut), np.random.default_rng(0)
    avals = piece.graph.avals
    fixed = {n: _random_like(piece.values.fixed[n], rng) for n in piece.weights}
    for number in piece.constants:  # Floats that a model closes over may be weights too.
        array = piece.values.fixed[number]
        fixed[number] = _random_like(array, rng) if is_float(array.dtype) else array

    def changed(sample: Sample) -> Sample:
        arrays = {number: sample.arrays[number] for number in piece.inputs}
        if inputs_too:  # Other integers would mostly be invalid, as indices or as lengths.
            arrays |= {n: _random_like(x, rng) for n, x in arrays.items() if is_float(x.dtype)}
        known = ((n, from_plain(x, avals[n])) for n, x in (fixed | arrays).items())
        replay = Replay(piece.graph, known, sample.sizes).run(piece.nodes)
        wanted = (n for n in piece.outputs if isinstance(n, int))
        arrays |= {number: np.asarray(to_plain(replay.values[number])) for number in wanted}
        return replace(sample, arrays=arrays)

    calibration = [changed(sample) for sample in piece.values.calibration]
    store.save(Values(fixed, [changed(piece.values.samples[index])], calibration), file)


def _random_like(array: Array, rng: np.random.Generator) -> Array:
    """Values of about the same size. They keep a sign that all share, as a variance must."""
    if array.dtype.kind == "c":
        parts = [_random_like(np.asarray(part), rng) for part in (array.real, array.imag)]
        return np.asarray(parts[0] + 1j * parts[1], array.dtype)
    if array.dtype.kind == "b" or not array.size:
        return np.asarray(rng.random(array.shape) < 0.5, array.dtype)
    if not is_float(array.dtype):
        drawn = rng.integers(int(array.min()), int(array.max()), array.shape, endpoint=True)
        return np.asarray(drawn, array.dtype)
    finite = widen(array)[np.isfinite(widen(array))]
    size = 2.0 ** np.round(np.log2(np.abs(finite).max(initial=0) or 1))
    low, high = -size if (finite < 0).any() else size / 8, size if (finite > 0).any() else 0
    return np.asarray(rng.uniform(low, max(low, high), array.shape)).astype(array.dtype)


def _saved(scope: JaxprScope, found: Values, file: Path) -> Recording:
    store.save(found, file)
    graph, labels = scopes.load_graph(scope), tuple(sample.label for sample in found.samples)
    return Recording(scope, file, labels, scopes.digest(graph), operations(graph))


def operations(graph: JaxprGraph) -> tuple[Operation, ...]:
    """A graph's operations, as the search knows them."""
    makers = {number: index for index, node in enumerate(graph.nodes) for number in node.outputs}

    def varies(number: int) -> bool:
        counts = number in graph.live and graph.origins[number] is Origin.INPUT
        return counts and is_float(graph.avals[number].dtype)

    return tuple(
        Operation(
            describe(graph, node),
            tuple(makers[number] for number in node.reads if number in makers),
            len(bodies.bodies(node)),
            frozenset(map(name_of, equations_in(node.equation))),
            varies(result_of(graph, node)) if node.outputs else False,
        )
        for node in graph.nodes
    )
