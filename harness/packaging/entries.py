"""A package's entry points as the templates see them, with their code in one language."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jaxcross.converters.loaders.dtypes import Dtypes, carried, numpy_dtype
from jaxcross.converters.loaders.layout import SIGNATURE
from jaxcross.converters.signature import input_name
from jaxcross.harness.packaging.call_checks import CallCheck
from jaxcross.harness.packaging.names import identifiers
from jaxcross.harness.packaging.spec import EntrySignature, PackageSpec
from jaxcross.harness.packaging.trees import CPP, PathStep, Syntax, steps_of, tree_of
from jaxcross.harness.verdicts.tolerance import Array, is_float, widen
from jaxcross.reports.results import Tensor


@dataclass(frozen=True)
class Port:
    """An input or an output, as the package's caller gives or gets it.

    Attributes:
        name: The code that reaches the array, such as `batch['image']`.
        path: The array's place in the model's pytrees.
        real_dtype: The dtype in JAX, which `dtype` carries.
        axes: Where each axis of the array in JAX stands in `shape`.
        grid: The scale and the level of zero, if integer levels stand for floats.
    """

    name: str
    path: str
    shape: Sequence[int | str]
    dtype: str
    real_dtype: str
    axes: Sequence[int]
    grid: tuple[float, int] | None


@dataclass(frozen=True)
class EntryCode:
    """An entry point.

    Attributes:
        method: What callers call it.
        values: For each input, in words, the values that it may have or was checked on.
        example: For each input of the smallest call that was checked, its shape and its first
            element. None if no call was checked.
    """

    name: str
    method: str
    parameters: list[str]
    inputs: list[Port]
    outputs: list[Port]
    checks: Sequence[CallCheck]
    values: list[str]
    example: list[tuple[tuple[int, ...], float]] | None
    syntax: Syntax

    @property
    def is_bare(self) -> bool:
        """Whether the result is one array, with no structure around it."""
        return len(self.outputs) == 1 and not steps_of(self.outputs[0].path)

    def arguments(self, leaves: str | Sequence[str] = "x") -> list[str]:
        """The code of each argument, from that of each flat input, or the name of their list."""
        leaves, given = _items(leaves, self.inputs), tree_of([x.path for x in self.inputs])
        assert isinstance(given, dict)
        return [
            self.syntax.build(given[place], leaves) if place in given else self.syntax.nothing
            for place in map(PathStep, range(len(self.parameters)))
        ]

    def result(self, leaves: str | Sequence[str] = "y") -> str:
        """The code of the result, from that of each flat output, or the name of their list."""
        tree = tree_of([y.path for y in self.outputs])
        return self.syntax.build(tree, _items(leaves, self.outputs))


def _items(leaves: str | Sequence[str], ports: Sequence[Port]) -> Sequence[str]:
    return [f"{leaves}[{n}]" for n in range(len(ports))] if isinstance(leaves, str) else leaves


def entries(spec: PackageSpec, syntax: Syntax) -> list[EntryCode]:
    """The package's entry points in one language."""
    dtypes, found = spec.file_dtypes(), []
    for name, signature in spec.signatures.items():
        own = dtypes[name] if spec.has_file_tensors else Dtypes()
        parameters, input_names = argument_code(signature, syntax)
        output_names = [_reach("output", steps_of(y.path), syntax) for y in signature.outputs]
        method = name if spec.has_state else "predict"
        if syntax is CPP:
            (method,) = identifiers([method], CPP.reserved)
            input_names = identifiers(input_names, [*CPP.reserved, "model", "output"])
            fields = (re.sub(r"^output_(?=\D)", "", y) for y in output_names)
            output_names = identifiers(fields, CPP.reserved)
        inputs = _ports(input_names, signature.inputs, own, own.first_inputs, own.input_grids)
        outputs = _ports(output_names, signature.outputs, own, own.first_outputs, own.output_grids)
        calls = [call.inputs for call in spec.trials if (call.entry or SIGNATURE) == name]
        values = [_values(n, calls, signature.index_ranges) for n in range(len(inputs))]
        smallest = min(calls, key=lambda arrays: sum(x.size for x in arrays), default=None)
        example = None if smallest is None else list(map(_example, own.carry(smallest)))
        described = parameters, inputs, outputs, signature.checks, values, example
        found.append(EntryCode(name, method, *described, syntax))
    return found


def argument_code(signature: EntrySignature, syntax: Syntax) -> tuple[list[str], list[str]]:
    """The names of an entry point's parameters, and the code that reaches each flat input."""
    steps = [steps_of(x.path) for x in signature.inputs]
    # An argument that holds no array, such as None, keeps its place.
    count, known = max((int(first.key) + 1 for first, *_ in steps), default=0), signature.parameters
    names = [*known[:count], *map(input_name, range(len(known), count))]
    parameters = identifiers(names, syntax.reserved)
    return parameters, [_reach(parameters[int(first.key)], rest, syntax) for first, *rest in steps]


def _reach(root: str, steps: Sequence[PathStep], syntax: Syntax) -> str:
    return root + "".join(map(syntax.access, steps))


def _ports(
    names: Sequence[str],
    tensors: Sequence[Tensor],
    dtypes: Dtypes,
    channels_first: Sequence[int],
    grids: Sequence[tuple[int, float, int, str]],
) -> list[Port]:
    """One side of an entry point, with the differences that `dtypes` lists."""
    levels, ports = {index: (dtype, (scale, zero)) for index, scale, zero, dtype in grids}, []
    for index, (name, tensor) in enumerate(zip(names, tensors, strict=True)):
        order = list(range(len(tensor.shape)))
        if index in channels_first:
            order.insert(1, order.pop())
        carrier = dtypes.carriers.get(tensor.dtype, tensor.dtype)
        pair = carried(np.zeros((), numpy_dtype(tensor.dtype)), carrier).shape
        shape = (*(tensor.shape[axis] for axis in order), *pair)
        dtype, grid = levels.get(index, (carrier, None))
        axes = list(map(order.index, range(len(order))))
        ports.append(Port(name, tensor.path, shape, dtype, tensor.dtype, axes, grid))
    return ports


def _values(
    index: int, calls: Sequence[Sequence[Array]], ranges: Mapping[int, tuple[float, float]]
) -> str:
    if index in ranges:
        low, high = ranges[index]
        return f"An index, from {math.ceil(max(low, min(high, 0)))} to {math.floor(high)}"
    seen = widen(np.concatenate([call[index].ravel() for call in calls] or [np.zeros(0)])).real
    seen = seen[np.isfinite(seen)]
    return f"Checked from {seen.min():.4g} to {seen.max():.4g}" if seen.size else ""


def _example(array: Array) -> tuple[tuple[int, ...], float]:
    first = array.flat[0] if array.size else 0
    if not is_float(array.dtype):
        return array.shape, int(first)
    return array.shape, float(f"{float(np.real(first)):.2g}") if np.isfinite(first) else 0.0
