"""Where a jaxpr keeps its bodies, and which indices its operations take."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

from jaxcross.converters.jax_compat import is_literal, opened, scan_counts

# An equation's place: its index in each jaxpr on the way to it, and between them the body's.
# JAX shares one jaxpr among the calls of a function, so an equation alone names no place.
Site: TypeAlias = tuple[int, ...]

# The primitives that only call their body, and the parameter that holds it.
CALLS = {
    "jit": "jaxpr",
    "pjit": "jaxpr",
    "remat2": "jaxpr",
    "checkpoint": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
}

_T = TypeVar("_T")


def bodies(equation: Any) -> list[Any]:
    """The jaxprs of a call, a loop or a branch."""
    name, params = equation.primitive.name, equation.params
    match name:
        case "scan":
            return [params["jaxpr"]]
        case "while":
            return [params["body_jaxpr"], params["cond_jaxpr"]]
        case "cond":
            return list(params["branches"])
    return [params[CALLS[name]]] if name in CALLS else []


def sites(jaxpr: Any, within: Site = ()) -> Iterator[tuple[Site, Any]]:
    """Every equation, in the `bodies` too."""
    for index, equation in enumerate(opened(jaxpr)[0].eqns):
        yield (*within, index), equation
        for number, body in enumerate(bodies(equation)):
            yield from sites(body, (*within, index, number))


def leading_to(body: Any, indices: Container[int], atoms: Sequence[Any]) -> dict[int, Any]:
    """The equations of an open jaxpr, by index, that the given equations and atoms depend on."""
    wanted, needed = {atom for atom in atoms if not is_literal(atom)}, []
    for index, equation in reversed(list(enumerate(body.eqns))):
        if index in indices or equation.effects or wanted.intersection(equation.outvars):
            needed.append((index, equation))
            wanted.update(atom for atom in equation.invars if not is_literal(atom))
    return dict(reversed(needed))


def loop_operands(equation: Any, operands: Sequence[_T]) -> tuple[list[_T], list[_T], list[_T]]:
    """What a loop's body gets unchanged, its carry, and a scan's rows or a while's test's own."""
    params = equation.params
    if equation.primitive.name == "scan":
        fixed, carried = scan_counts(params, len(operands))
        end = fixed + carried
        return list(operands[:fixed]), list(operands[fixed:end]), list(operands[end:])
    start = params["cond_nconsts"]
    end = start + params["body_nconsts"]
    return list(operands[start:end]), list(operands[end:]), list(operands[:start])


def index_limits(equation: Any) -> dict[int, list[Any]]:
    """The highest valid indices of each operand that holds some, along its last axis."""
    name, params = equation.primitive.name, equation.params
    shapes = [getattr(atom.aval, "shape", ()) for atom in equation.invars]
    if name == "gather":
        axes = params["dimension_numbers"].start_index_map
        return {1: [shapes[0][axis] - params["slice_sizes"][axis] for axis in axes]}
    if name.startswith("scatter"):
        numbers = params["dimension_numbers"]
        single = {*numbers.inserted_window_dims, *numbers.operand_batching_dims}
        wide = (axis for axis in range(len(shapes[0])) if axis not in single)
        extents = (shapes[2][axis] for axis in numbers.update_window_dims)
        window = dict(zip(wide, extents, strict=True))
        return {1: [shapes[0][a] - window.get(a, 1) for a in numbers.scatter_dims_to_operand_dims]}
    if name in ("dynamic_slice", "dynamic_update_slice"):
        first, sizes = (1, params["slice_sizes"]) if name == "dynamic_slice" else (2, shapes[1])
        return {first + axis: [shapes[0][axis] - size] for axis, size in enumerate(sizes)}
    return {}


def needs_unique_indices(equation: Any) -> bool:
    """Whether JAX leaves open what a scatter does with an index that repeats."""
    name = equation.primitive.name
    promised = name.startswith("scatter") and equation.params["unique_indices"]
    return bool(name == "scatter" or promised) and _has_several_indices(equation)


def needs_sorted_indices(equation: Any) -> bool:
    """Whether a gather or a scatter was promised indices that rise within each batch."""
    return bool(equation.params.get("indices_are_sorted")) and _has_several_indices(equation)


def index_batch_axes(equation: Any) -> tuple[int, ...]:
    """The axes of a gather's or a scatter's indices along which `vmap` stacks separate ones."""
    numbers = equation.params["dimension_numbers"]
    if equation.primitive.name == "gather":
        return tuple(numbers.start_indices_batching_dims)
    return tuple(numbers.scatter_indices_batching_dims)


def colliding_scatters(jaxpr: Any) -> list[Any]:
    """The scatters that may combine several updates in one element, as `segment_sum` does."""
    return [
        equation
        for _, equation in sites(jaxpr)
        if equation.primitive.name.startswith("scatter")
        and _has_several_indices(equation)
        and not needs_unique_indices(equation)
    ]


def _has_several_indices(equation: Any) -> bool:
    """Whether one batch of a gather or a scatter has two indices that could repeat or fall."""
    batch, shape = index_batch_axes(equation), equation.invars[1].aval.shape[:-1]
    return any(size != 1 for axis, size in enumerate(shape) if axis not in batch)
