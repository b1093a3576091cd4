"""Every use of JAX's private modules, and every difference between its releases."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax._src import core as _core
from jax._src import source_info_util as _source_info
from jax._src.export import shape_poly as _shape_poly
from jax._src.interpreters import mlir as _mlir
from jax._src.interpreters import partial_eval as _partial_eval
from jax._src.state import discharge as _discharge

# Typed as Any because these modules' annotations differ from release to release.
core: Any = _core
discharge: Any = _discharge
mlir: Any = _mlir
partial_eval: Any = _partial_eval
shape_poly: Any = _shape_poly
spec: Callable[..., jax.ShapeDtypeStruct] = jax.ShapeDtypeStruct


def opened(jaxpr: Any) -> tuple[Any, Sequence[Any]]:
    """A jaxpr's equations and its constants. JAX 0.12 merged ClosedJaxpr into Jaxpr."""
    return getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())


def as_function(jaxpr: Any, constants: Sequence[Any] = ()) -> Callable[..., list[jax.Array]]:
    """A jaxpr as a function that can be traced again."""
    body, own = opened(jaxpr)
    return lambda *args: list(core.eval_jaxpr(body, own or constants, *args))


def _on_values(jaxpr: Any) -> Any:
    """The jaxpr without high-level primitives, and without references, unless it changes one
    that outlives the call.
    """
    if jaxpr.is_high:
        jaxpr = partial_eval.lower_jaxpr2(jaxpr)
    body, constants = opened(jaxpr)
    if any(type(effect).__name__ in ("WriteEffect", "AccumEffect") for effect in jaxpr.effects):
        return jaxpr
    if any(isinstance(constant, jax.Ref) for constant in constants):
        values = [c[...] if isinstance(c, jax.Ref) else c for c in constants]

        def with_own_references(*args: Any) -> Any:
            pairs = zip(constants, values, strict=True)
            own = [jax.new_ref(value) if isinstance(c, jax.Ref) else c for c, value in pairs]
            return core.eval_jaxpr(body, own, *args)

        jaxpr = jax.make_jaxpr(with_own_references)(*jaxpr.in_avals)
    if any(isinstance(effect, core.InternalMutableArrayEffect) for effect in jaxpr.effects):
        return discharge.discharge_state(jaxpr)
    return jaxpr


def prepared(jaxpr: Any) -> tuple[Any, Sequence[Any]]:
    """As `opened`, on plain values, and less what no output needs."""
    body, constants = opened(_on_values(jaxpr))
    body, _ = partial_eval.dce_jaxpr(body, [True] * len(body.outvars), instantiate=True)
    return body, constants


def is_literal(atom: Any) -> bool:
    """Whether an equation's operand is a constant written in place."""
    return isinstance(atom, core.Literal)


def frames_outside_jax(equation: Any) -> list[tuple[str, int, str]]:
    """The file, line and function of each call that led to an equation, innermost first."""
    frames = _source_info.user_frames(equation.source_info.traceback)
    return [(frame.file_name, frame.start_line, frame.function_name) for frame in frames]


def scan_counts(params: Mapping[str, Any], operands: int) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried."""
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    constants, carry, _ = params["ft_in"].update(list(range(operands))).unpack()
    return len(list(constants)), len(list(carry))


def key_generator(dtype: Any) -> Any:
    """The generator behind a key dtype: `key_shape`, `seed`, `split`, `fold_in`, `random_bits`."""
    return dtype._impl


def sampler(name: str) -> Callable[..., Any]:
    """JAX's own rejection sampler behind the primitive `random_gamma` or `random_poisson`."""
    module = inspect.getmodule(jax.random.gamma)
    stem = name.removeprefix("random")
    found: Callable[..., Any] = getattr(module, f"{stem}_impl_local", None) or getattr(
        module, f"{stem}_impl"
    )
    return found


def definition(primitive: Any) -> Callable[..., Any] | None:
    """The JAX function by which JAX itself lowers a primitive, if it has one."""
    entry = mlir._lowerings.get(primitive)
    rule = getattr(entry, "rule", entry)
    found: Callable[..., Any] | None = None
    if getattr(rule, "__qualname__", "").startswith("lower_fun."):
        found = inspect.getclosurevars(rule).nonlocals.get("fun")
    elif isinstance(rule, functools.partial) and getattr(rule.func, "__name__", "") in (
        "_exp_log_unary_lowering",
        "_trig_unary_lowering",
        "_trig_binary_lowering",
    ):
        found = rule.args[0]
    return found


def solve_dimensions(
    shapes: Sequence[Sequence[Any]],
) -> tuple[dict[str, Any], list[tuple[str, int, int]], list[tuple[Any, bool, Any]]]:
    """Expresses the dimension variables by the sizes of the inputs.

    Returns:
        Each variable as an expression in named sizes; each size's name, input and axis; and the
        conditions on the sizes, as (left, whether it must equal rather than reach, right).
    """
    avals = tuple(core.ShapedArray(tuple(shape), bool) for shape in shapes)
    tree = jax.tree.structure((tuple(0 for _ in avals), {}))
    solution, constraints, sizes = shape_poly.solve_dim_vars(avals, args_kwargs_tree=tree)
    conditions = [(c.left, c.comp.name == "EQ", c.right) for c in constraints.constraints]
    return dict(solution), list(sizes), conditions


def dimension_terms(dim: Any) -> list[tuple[int, list[str | tuple[str, Any, Any]]]]:
    """A symbolic dimension as a sum of (coefficient, factors).

    A factor is a variable's name or (operation, left, right), the operation being floordiv, mod,
    max or min.
    """
    return [
        (
            coefficient,
            [
                factor.var if factor.var is not None else (factor.operation, *factor.operands)
                for factor, power in term._factors
                for _ in range(power)
            ],
        )
        for term, coefficient in dim._sorted_terms
    ]


def dimension_named(name: str, like: Any) -> Any:
    """The variable `name` in the scope of `like`, rewritten by the scope's equalities."""
    return shape_poly._DimExpr._from_var(name, like.scope)


def surely(comparison: Callable[[], Any]) -> bool:
    """Whether a comparison of dimensions holds at every size."""
    try:
        return bool(comparison())
    except core.InconclusiveDimensionOperation:
        return False


def new_primitive(name: str, result_types: Callable[..., Sequence[Any]]) -> Any:
    """A primitive that is only ever traced. `result_types` gets its parameters."""
    primitive = core.Primitive(name)
    primitive.multiple_results = True
    primitive.def_abstract_eval(
        lambda *_, **params: [core.ShapedArray(t.shape, t.dtype) for t in result_types(**params)]
    )
    return primitive


def bit_source(dtype: Any, name: str, params: Mapping[str, Any]) -> Callable[[Any], Any]:
    """What the primitive `random_bits` or `raw_bits` computes from one key's words."""
    generator, shape = key_generator(dtype), params["shape"]
    prng: Any = inspect.getmodule(type(dtype))
    if name == "raw_bits":
        return lambda words: prng._call_impl_raw_bits(generator, words, shape)
    if "num_streams" in params:
        sizes = params["bit_width"], shape, params["num_streams"]
        return lambda words: prng._call_impl_random_bits(generator, words, *sizes)
    return lambda words: generator.random_bits(words, params["bit_width"], shape)
