"""Pieces of real programs compute what JAX did, replayed and as source code."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxcross.harness.catalog.registry import examples
from jaxcross.harness.explain.pieces import bodies, dims, wrappers
from jaxcross.harness.explain.pieces.graph import Origin, graph_of
from jaxcross.harness.explain.pieces.piece import cut_out
from jaxcross.harness.explain.pieces.replay import Replay
from jaxcross.harness.explain.pieces.values import GraphArguments, record
from jaxcross.harness.explain.records import Cut, JaxprScope
from jaxcross.harness.explain.repro.code import FunctionWriter
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.sizes import sizes_of

X = np.linspace(0.1, 2, 24, dtype=np.float32).reshape(6, 4)


def pieces_of(program, inputs, inlined=True):
    """A function from a choice of operations to their piece."""
    traced = jax.make_jaxpr(program.apply)(program.weights, *program.input_specs)
    graph = graph_of(traced, inlined, [Origin.WEIGHT] * len(program.weights))
    sizes = sizes_of(program, [x.shape for x in inputs])
    values = record(graph, [GraphArguments("", sizes, [*program.weights, *inputs])], [])

    def piece(chosen=slice(None), **options):
        operations = tuple(range(len(graph.nodes))[chosen])
        return cut_out(
            graph, values, Cut(JaxprScope(None), None, "", operations, **options), program
        )

    return piece


def from_source(piece, inlined=True):
    code = FunctionWriter(piece, inlined)
    names = {"jax": jax, "jnp": jnp, "np": np, "lax": lax, "data": code.arrays}
    source = [*code.expressions.imports, inspect.getsource(wrappers), *code.lines]
    exec("\n".join(source), names)
    return names["model"]


def assert_computes(apply, piece):
    sample, program = piece.samples[0], piece.program("")
    found = jax.jit(apply)(program.weights, *piece.inputs_in(sample))
    for ours, theirs in zip(found, piece.outputs_in(sample), strict=True):
        assert ours.dtype == theirs.dtype
        tolerance = 0.05 if theirs.itemsize == 2 else 1e-3
        wide = [np.asarray(y).astype(np.complex128) for y in (ours, theirs)]
        np.testing.assert_allclose(*wide, rtol=tolerance, atol=tolerance, strict=True)
    # With symbols of another scope, as converters trace it.
    others = jax.export.symbolic_args_specs(
        piece.inputs_in(sample), program.polymorphic_shapes, constraints=program.constraints
    )
    jax.eval_shape(apply, program.weights, *others)


def mixed(w, x):
    key = jax.random.fold_in(jax.random.key(1), x.shape[0])
    y = x.reshape(-1, 2)[::3] + jax.random.normal(key, (2,)) + jnp.arange(x.shape[0]).sum()
    carry, rows = lax.scan(lambda c, row: (jax.nn.relu(c + row @ w), c * 2), x[0], x, reverse=True)
    grown = lax.while_loop(lambda c: c.sum() < 50 * w.sum(), lambda c: c * 2 + x[0], carry)
    chosen = lax.cond(x.sum() > 0, jnp.sin, jnp.cos, rows.at[0].add(grown))
    return [y, jax.checkpoint(jnp.exp)(chosen).astype(jnp.bfloat16) * 2]


@pytest.fixture(scope="module")
def program():
    from jaxcross import Program

    specs = jax.export.symbolic_args_specs([X], ["(2*b, _)"], constraints=["b >= 2"])
    return Program("", lambda w, x: mixed(w[0], x), [jnp.eye(4) / 2], specs, (), ["b >= 2"])


@pytest.mark.quick
@pytest.mark.parametrize("inlined", [True, False])
def test_a_whole_program_with_loops_keys_and_symbols(program, inlined):
    whole = pieces_of(program, [X], inlined)()
    assert whole.extra_inputs == []
    for ours, theirs in zip(whole.outputs_in(whole.samples[0]), program.fn(X), strict=True):
        np.testing.assert_allclose(ours.astype(np.float32), theirs.astype(np.float32), rtol=1e-5)
    assert_computes(whole.program("").apply, whole)
    assert_computes(from_source(whole, inlined), whole)


def test_each_operation_traces_alone_and_keeps_its_symbols(program):
    piece = pieces_of(program, [X])
    singles = [piece(slice(index, index + 1)) for index in range(len(piece().nodes))]
    for single in singles:
        alone = single.program("")
        for apply in (alone.apply, from_source(single)):
            shapes = [y.shape for y in jax.eval_shape(apply, alone.weights, *alone.input_specs)]
            sample = single.samples[0]
            expected = [y.shape for y in single.outputs_in(sample)]
            assert [dims.shape_at(shape, sample.sizes) for shape in shapes] == expected
    iota = next(single for single in singles if single.nodes[0].name == "iota")
    assert (iota.program("").polymorphic_shapes, iota.constraints) == (["(b)"], ["b >= 2"])


@pytest.mark.quick
def test_wrappers_change_no_value(program):
    wrapped = pieces_of(program, [X])(slice(-3, None), inside=("scan", "while", "cond", "jit"))
    assert_computes(from_source(wrapped), wrapped)
    traced = str(jax.make_jaxpr(wrapped.program("").fn)(*wrapped.specs))
    assert all(f"{name}[" in traced for name in wrapped.inside)


def test_bodies_are_entered_with_the_real_values():
    def loops(x):
        lax.scan(lambda c, row: (c + row, None), 0.0, x, reverse=True)
        lax.while_loop(lambda c: c < x[2], lambda c: c + x[0], 0.0)
        return lax.cond(x[0] > 0, jnp.sin, jnp.cos, x[1])

    graph = graph_of(jax.make_jaxpr(loops)(jnp.zeros(3)), True)
    replay = Replay(graph, [(0, jnp.array([1.0, 2.0, 3.0]))], {}).run(graph.nodes)
    nodes = {node.name: node for node in graph.nodes}

    def entered(name, body, argument):
        steps = bodies.entries(nodes[name], body, replay.get(nodes[name].inputs), {})
        return [float(arguments[argument]) for arguments in steps]

    assert entered("scan", 0, 0) == [0, 3, 5]
    assert entered("while", 0, -1) == [0, 1, 2]
    assert entered("while", 1, -1) == [0, 1, 2, 3]
    assert (entered("cond", 0, 0), entered("cond", 1, 0)) == ([], [2])


def test_source_uses_public_functions_and_names_the_line(program):
    piece = pieces_of(program, [X])
    index = [node.name for node in piece().nodes].index("scatter-add")
    source = "\n".join(FunctionWriter(piece(slice(index, index + 1)), True).lines)
    assert "lax.scatter_add(" in source
    assert "test_pieces.py:" in source


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ops/vmap_while", "ops/max_pool_grad", "ops/sort_two_keys"])
def test_primitives_with_odd_parameters_as_source(name):
    example = examples()[name.partition("_[")[0]]
    model = FlatModel.of(example.build())
    row = next(row for row in example.rows() if row.name == name)
    whole = pieces_of(model.program(row), model.inputs)()
    assert_computes(from_source(whole), whole)
