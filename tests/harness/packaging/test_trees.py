import enum
from types import SimpleNamespace
from typing import NamedTuple

import jax
import pytest

from jaxcross.harness.models.flatten import leaf_paths
from jaxcross.harness.packaging import names, trees


class Pair(NamedTuple):
    left: int
    right: int


class Colour(enum.IntEnum):
    RED = 1


AWKWARD = "a']; import os #.[\"\\\n"


@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        (0, 0),
        ([0], (0,)),
        ({"a": (0, {"b": 1}), "c": 2}, {"a": (0, {"b": 1}), "c": 2}),
        (Pair(0, [1]), SimpleNamespace(left=0, right=(1,))),
        ((0, None, 1), {0: 0, 2: 1}),
        ({-1: 0, 5: 1}, {-1: 0, 5: 1}),
        ({AWKWARD: 0}, {AWKWARD: 0}),
        ({Colour.RED: 0}, {"<Colour.RED: 1>": 0}),
    ],
)
def test_generated_python_builds_the_structure_and_takes_it_apart(tree, expected):
    calls = trees.python_calls(leaf_paths("inputs", [None, tree]), leaf_paths("output", tree))
    flat = list(range(len(jax.tree.leaves(tree))))
    scope = {"SimpleNamespace": SimpleNamespace, "x": flat, "y": flat}
    assert eval(calls.result, scope) == expected
    assert [eval(code, scope) for code in calls.arguments] == [None, expected]
    scope = {"output": expected, **dict(zip(calls.parameters, [None, expected], strict=True))}
    assert [eval(code, scope) for code in calls.flat_inputs + calls.flat_outputs] == flat * 2


def test_no_row_name_leads_out_of_the_folder_or_into_a_shell():
    rows = [
        "../../x",
        "/etc/x",
        "..",
        "$(rm x)",
        "-rf",
        "a/b",
        "a_b",
        "A/b",
        "模型",
        "9",
        "x" * 999,
    ]
    folders = [names.folder_name(row, "a+b") for row in rows]
    assert len(set(folders)) == len(rows)
    for row, folder in zip(rows, folders, strict=True):
        assert folder[0].isalnum()
        assert folder.replace("-", "_a").encode().replace(b"_", b"").isalnum()
        assert len(folder) < 100
        assert names.module_name(row, "a+b").isidentifier()
