"""From pytree paths to the Python and JavaScript that take a structure apart or build it.

A user's keys reach generated code only as quoted literals or as checked identifiers.
"""

from __future__ import annotations

import ast
import json
import keyword
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from jaxcross.harness.packaging.size_checks import SizeCheck
from jaxcross.harness.packaging.spec import PackageSpec
from jaxcross.reports.results import Tensor

_STEP = re.compile(
    r"""\.(?P<field>[^.\[]+)
      | \[<flat\ index\ (?P<index>\d+)>\]
      | \[(?P<key>-?\d+|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\]
      | \[(?P<other>[^\]]*)\]""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class PathStep:
    """A level of a path: a key, an index or, with `is_field`, an attribute."""

    key: str | int
    is_field: bool = False


Tree: TypeAlias = "int | dict[PathStep, Tree]"
Join: TypeAlias = Callable[[dict[PathStep, str]], str]


def steps_of(path: str) -> list[PathStep]:
    """The levels of a path such as `inputs[0].edges['weight']`, after its root."""
    steps = []
    for match in _STEP.finditer(path):
        if name := match["field"]:
            steps.append(PathStep(name, name.isidentifier() and not keyword.iskeyword(name)))
        elif literal := match["index"] or match["key"]:
            steps.append(PathStep(ast.literal_eval(literal)))
        else:  # A key that is no literal, such as an enum, goes by its text.
            steps.append(PathStep(match["other"]))
    return steps


def tree_of(paths: Sequence[str]) -> Tree:
    """The structure that the paths describe, with each leaf's place in `paths` as that leaf."""
    top: dict[PathStep, Tree] = {}
    for index, path in enumerate(paths):
        *parents, last = PathStep(0), *steps_of(path)
        node = top
        for step in parents:
            child = node.setdefault(step, {})
            assert isinstance(child, dict)
            node = child
        node[last] = index
    return top.get(PathStep(0), {})


@dataclass(frozen=True)
class CallCode:
    """The code around a flat model in one language.

    Attributes:
        parameters: The names of `predict`'s parameters.
        flat_inputs: Each flat input, from those parameters.
        result: What `predict` returns, from the flat outputs `y`.
        arguments: The arguments of `predict`, from the flat inputs `x`.
        flat_outputs: Each flat output, from `predict`'s `output`.
    """

    parameters: list[str]
    flat_inputs: list[str]
    result: str
    arguments: list[str]
    flat_outputs: list[str]


@dataclass(frozen=True)
class EntryCode:
    """An entry point as the templates see it. Each tensor comes with the code that reaches it."""

    name: str
    code: CallCode
    inputs: list[tuple[str, Tensor]]
    outputs: list[tuple[str, Tensor]]
    size_checks: Sequence[SizeCheck]


def entries(
    spec: PackageSpec, language: Callable[[Sequence[str], Sequence[str]], CallCode]
) -> list[EntryCode]:
    """The package's entry points, with the code that `python_calls` or `javascript_calls` gives."""
    found = []
    for name, each in spec.signatures.items():
        code = language([x.path for x in each.inputs], [y.path for y in each.outputs])
        inputs = list(zip(code.flat_inputs, each.inputs, strict=True))
        outputs = list(zip(code.flat_outputs, each.outputs, strict=True))
        found.append(EntryCode(name, code, inputs, outputs, each.size_checks))
    return found


def python_calls(inputs: Sequence[str], outputs: Sequence[str]) -> CallCode:
    """The code in Python. Named tuples and dataclasses become `SimpleNamespace`s."""

    def access(step: PathStep) -> str:
        return f".{step.key}" if step.is_field else f"[{step.key!r}]"

    def join(items: dict[PathStep, str]) -> str:
        if _is_sequence(items):
            return f"({', '.join(items.values())}{',' * (len(items) == 1)})"
        if all(step.is_field for step in items):
            return f"SimpleNamespace({', '.join(f'{s.key}={x}' for s, x in items.items())})"
        return "{" + ", ".join(f"{step.key!r}: {x}" for step, x in items.items()) + "}"

    return _calls(inputs, outputs, access, join, "None")


def javascript_calls(inputs: Sequence[str], outputs: Sequence[str]) -> CallCode:
    """The code in JavaScript, where every structure is an array or a plain object."""

    def access(step: PathStep) -> str:
        return f"[{json.dumps(step.key)}]"

    return _calls(inputs, outputs, access, _javascript_literal, "null")


def typescript_types(
    inputs: Sequence[str], outputs: Sequence[str], taken: Sequence[str], given: Sequence[str]
) -> dict[str, object]:
    """The `parameters` and the `result`, from the types of the flat inputs and outputs."""

    def build(tree: Tree, types: Sequence[str]) -> str:
        if isinstance(tree, int):
            return types[tree]
        return _javascript_literal({step: build(child, types) for step, child in tree.items()})

    arguments, names = tree_of(inputs), javascript_calls(inputs, outputs).parameters
    assert isinstance(arguments, dict)
    kinds = (
        build(arguments[PathStep(i)], taken) if PathStep(i) in arguments else "null"
        for i in range(len(names))
    )
    return {
        "parameters": [f"{name}: {kind}" for name, kind in zip(names, kinds, strict=True)],
        "result": build(tree_of(outputs), given) if outputs else "void",
    }


def _javascript_literal(items: dict[PathStep, str]) -> str:
    if _is_sequence(items):
        return f"[{', '.join(items.values())}]"
    return "{ " + ", ".join(f"{json.dumps(str(s.key))}: {x}" for s, x in items.items()) + " }"


def _is_sequence(items: dict[PathStep, str]) -> bool:
    return [step.key for step in items] == list(range(len(items)))


def _calls(
    inputs: Sequence[str],
    outputs: Sequence[str],
    access: Callable[[PathStep], str],
    join: Join,
    nothing: str,
) -> CallCode:
    def build(tree: Tree, flat: str) -> str:
        if isinstance(tree, int):
            return f"{flat}[{tree}]"
        return join({step: build(child, flat) for step, child in tree.items()})

    given = tree_of(inputs)
    assert isinstance(given, dict)
    # An argument that holds no array, such as None, keeps its place.
    places = [PathStep(i) for i in range(max((int(step.key) for step in given), default=-1) + 1)]
    return CallCode(
        parameters=[f"input_{place.key}" for place in places],
        flat_inputs=[
            f"input_{first.key}{''.join(map(access, rest))}"
            for first, *rest in map(steps_of, inputs)
        ],
        result=build(tree_of(outputs), "y"),
        arguments=[build(given[place], "x") if place in given else nothing for place in places],
        flat_outputs=["output" + "".join(map(access, steps_of(path))) for path in outputs],
    )
