"""What a worker holds for the search: the graphs of the last rows, and pieces of them."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from jaxcross.harness.digests import digest_of
from jaxcross.harness.explain.pieces.api_calls import recording_api_calls
from jaxcross.harness.explain.pieces.bodies import body_graph
from jaxcross.harness.explain.pieces.graph import JaxprGraph, Origin, graph_of
from jaxcross.harness.explain.pieces.nnx_scopes import named_nnx_modules
from jaxcross.harness.explain.pieces.piece import Piece, cut_out
from jaxcross.harness.explain.pieces.values import Values
from jaxcross.harness.explain.records import Cut, JaxprScope, View
from jaxcross.harness.models import store
from jaxcross.harness.tasks.entry_row import load_entry
from jaxcross.harness.tasks.specs import RowSpec

_load_file = functools.lru_cache(maxsize=4)(store.load)


class OtherProgramError(Exception):
    """A converter has patched JAX in this worker, so the model traces to other operations."""


@functools.lru_cache(maxsize=8)
def load_graph(scope: JaxprScope) -> JaxprGraph:
    """A scope's operations. A jaxpr cannot be pickled, so each worker traces its own."""
    if not scope.path:
        weights = len(load_entry(scope.row).program.weights)
        return graph_of(
            _traced(scope.row, scope.view is View.API_CALLS),
            scope.inlined,
            [Origin.WEIGHT] * weights,
        )
    outer = load_graph(replace(scope, path=scope.path[:-1]))
    index, body = scope.path[-1]
    return body_graph(outer, outer.nodes[index], body, scope.inlined)


@functools.lru_cache(maxsize=8)
def digest(graph: JaxprGraph) -> str:
    """Digests a graph's primitives, their types, and how they are wired."""
    return digest_of(
        [(node.name, node.reads) for node in graph.nodes], [str(aval) for aval in graph.avals]
    )


def load_values(scope: JaxprScope, file: Path) -> Values:
    """The values in a file, and the model's weights, which are not written again."""
    found: Values = _load_file(file)
    if scope.path:
        return found
    weights = dict(enumerate(map(np.asarray, load_entry(scope.row).program.weights)))
    return replace(found, fixed={**weights, **found.fixed})


def load_piece(cut: Cut) -> Piece:
    """The piece that a cut stands for."""
    graph = load_graph(cut.scope)
    if digest(graph) != cut.digest:
        raise OtherProgramError("The converter changes what JAX traces.")
    row = load_entry(cut.scope.row).program
    return cut_out(graph, load_values(cut.scope, cut.values), cut, row)


@functools.lru_cache(maxsize=2)
def _traced(row: RowSpec, by_call: bool) -> object:
    program = load_entry(row).program
    with named_nnx_modules(), recording_api_calls() if by_call else contextlib.nullcontext():
        return jax.make_jaxpr(lambda weights, *inputs: program.apply(weights, *inputs))(
            program.weights, *program.input_specs
        )
