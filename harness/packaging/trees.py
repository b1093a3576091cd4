"""From pytree paths to the code that takes a structure apart or builds it.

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
class Syntax:
    """How a language spells structures.

    Attributes:
        access: Spells a step into a structure.
        join: Builds a structure from the code of its items.
        nothing: Stands for an argument that holds no array.
        reserved: What no parameter may be called: keywords, and names that the templates use.
    """

    access: Callable[[PathStep], str]
    join: Callable[[dict[PathStep, str]], str]
    nothing: str
    reserved: Sequence[str]

    def build(self, tree: Tree, leaves: Sequence[str]) -> str:
        """The code of a structure, from that of its leaves."""
        if isinstance(tree, int):
            return leaves[tree]
        return self.join({step: self.build(child, leaves) for step, child in tree.items()})


def _python_literal(items: dict[PathStep, str]) -> str:
    """Named tuples and dataclasses become `SimpleNamespace`s."""
    if _is_sequence(items):
        return f"({', '.join(items.values())}{',' * (len(items) == 1)})"
    if all(step.is_field for step in items):
        return f"SimpleNamespace({', '.join(f'{s.key}={x}' for s, x in items.items())})"
    return "{" + ", ".join(f"{step.key!r}: {x}" for step, x in items.items()) + "}"


def _javascript_literal(items: dict[PathStep, str]) -> str:
    """Every structure is an array or a plain object."""
    if _is_sequence(items):
        return f"[{', '.join(items.values())}]"
    return "{ " + ", ".join(f"{json.dumps(str(s.key))}: {x}" for s, x in items.items()) + " }"


def _javascript_access(step: PathStep) -> str:
    is_word = isinstance(step.key, str) and step.key.isascii() and step.key.isidentifier()
    return f".{step.key}" if is_word else f"[{json.dumps(step.key)}]"


def _is_sequence(items: dict[PathStep, str]) -> bool:
    return [step.key for step in items] == list(range(len(items)))


PYTHON = Syntax(
    lambda step: f".{step.key}" if step.is_field else f"[{step.key!r}]",
    _python_literal,
    "None",
    [*keyword.kwlist, "self", "np", "predict", "print", "session", "SimpleNamespace"],
)
JAVASCRIPT = Syntax(
    _javascript_access,
    _javascript_literal,
    "null",
    """
    arguments await break case catch class const continue debugger default delete do else enum eval
    export extends false finally for function if implements import in instanceof interface let new
    null package private protected public return static super switch this throw true try typeof var
    void while with yield console load output predict session tf
    """.split(),  # noqa: SIM905
)
# C++ gets each array on its own, named after its path.
CPP = Syntax(
    lambda step: f"_{step.key}",
    lambda items: ", ".join(items.values()),
    "",
    """
    alignas alignof and asm auto bitand bitor bool break case catch char class compl concept const
    constexpr continue decltype default delete do double else enum errno explicit export extern
    false float for friend goto if inline int linux long main mutable namespace new noexcept not
    nullptr operator or private protected public register requires return short signed sizeof static
    std stdin stdout struct switch template this throw true try typedef typeid typename union unix
    unsigned using virtual void volatile while xor detail
    """.split(),  # noqa: SIM905
)
