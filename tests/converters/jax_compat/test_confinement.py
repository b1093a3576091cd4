"""JAX's private API is used in `converters/jax_compat` and nowhere else."""

import ast
import gc
import re

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.quick

FOLDERS = ("jaxcross", "harness", "converters", "reports", "benchmarks", "tools", "examples")
PRIVATE_MODULE = re.compile(r"\b(jax(\.\w+)*[./]_(?!_)|jax\.interpreters|jax\.lib\b|jaxlib\.\w)")
NAMING_NODES = {ast.Import, ast.ImportFrom, ast.Constant, ast.Attribute, ast.Call, ast.Subscript}
# Private, though spelled without an underscore.
UNDOCUMENTED = {"raw_frames"}
NOT_OF_JAX = {
    *("_asdict", "_field_defaults", "_fields", "_make", "_replace"),  # Named tuples
    "_exit",  # os
    "_flatten_layers",  # Keras
    *("_get_full_signature_list", "_get_ops_details", "_interpreter_wrapper"),  # LiteRT
    "_tab",  # FlatBuffers
}


def dotted_name(node):
    if isinstance(node, ast.Attribute):
        return f"{dotted_name(node.value)}.{node.attr}"
    return getattr(node, "id", "")


def names_in(node):
    """The dotted names that a node imports or reads, and the attributes that it reaches for."""
    match node:
        case ast.Import(names):
            return [alias.name for alias in names], []
        case ast.ImportFrom(module, names):
            return [f"{module}.{alias.name}" for alias in names], []
        case ast.Constant(str(text)):
            return [text], []
        case ast.Attribute(ast.Name("self" | "cls") | ast.Call(ast.Name("super"))):
            return [], []
        case ast.Attribute(_, attribute):
            return [dotted_name(node)], [attribute]
        case ast.Call(ast.Name("getattr" | "hasattr" | "setattr"), [_, ast.Constant(name), *_]):
            return [], [name]
        case ast.Subscript(ast.Call(ast.Name("vars")), ast.Constant(name)):
            return [], [name]
    return [], []


def private_uses(source):
    nodes = (node for node in ast.walk(ast.parse(source)) if type(node) in NAMING_NODES)
    own = set(re.findall(r"(?:self\.|def )(_\w+)", source))
    found = set()
    for dotted, attributes in map(names_in, nodes):
        found.update(filter(PRIVATE_MODULE.search, dotted))
        found.update(a for a in attributes if re.match("_(?!_)", a) or a in UNDOCUMENTED)
    return found - own - NOT_OF_JAX


def test_only_jax_compat_uses_private_api():
    files = {file.resolve() for folder in FOLDERS for file in (ROOT / folder).rglob("*.py")}
    gc.disable()  # Or the trees' nodes set off collections of all that other tests have imported.
    try:
        uses = {file: found for file in files if (found := private_uses(file.read_text()))}
    finally:
        gc.enable()
    assert any(file.parent.name == "jax_compat" for file in uses)
    assert not {str(f): found for f, found in uses.items() if f.parent.name != "jax_compat"}


@pytest.mark.parametrize(
    "source",
    [
        "import jax._src.core",
        "from jax import _src",
        "from jax._src.tree_util import _registry",
        "from jax.interpreters import mlir",
        "importlib.import_module('jax._src.core')",
        "jax.interpreters.partial_eval.dce_jaxpr",
        "key.dtype._impl",
        "getattr(dtype, '_impl')",
        "vars(compilation_cache)['_cache'] = store",
        "equation.source_info.traceback.raw_frames()",
    ],
)
def test_each_way_to_reach_it_is_seen(source):
    assert private_uses(source)
