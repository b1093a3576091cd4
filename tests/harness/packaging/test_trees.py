import enum
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import jax
import pytest

from jaxcross.harness.models.flatten import leaf_paths
from jaxcross.harness.packaging import names, trees
from jaxcross.harness.packaging.entries import entries
from jaxcross.harness.packaging.spec import EntrySignature, PackageSpec
from jaxcross.reports.results import Tensor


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
    sides = leaf_paths("inputs", [None, tree]), leaf_paths("output", tree)
    tensors = ([Tensor(path, (), "int32") for path in paths] for paths in sides)
    signatures = {"serving_default": EntrySignature(*tensors, parameters=["lambda"])}
    (entry,) = entries(PackageSpec("a", "b", Path(), Path(), signatures, []), trees.PYTHON)
    flat = list(range(len(jax.tree.leaves(tree))))
    scope = {"SimpleNamespace": SimpleNamespace, "x": flat, "y": flat}
    assert entry.parameters == ["lambda_", "input_1"]
    assert eval(entry.result(), scope) == expected
    assert [eval(code, scope) for code in entry.arguments()] == [None, expected]
    scope = {"output": expected, "input_1": expected}
    assert [eval(port.name, scope) for port in entry.inputs + entry.outputs] == flat * 2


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
