import collections
import dataclasses

import jax
import pytest

from jaxcross.converters.jax_compat import DataclassNode, FunctionNode, pytree_node

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("cls", [type(None), dict, int, collections.namedtuple("Pair", "a b")])
def test_a_class_that_nobody_registered_has_no_node(cls):
    assert pytree_node(cls) is None


@pytest.mark.parametrize("bases", [(), (collections.namedtuple("Pair", "a b"),)])
def test_functions_are_read_back(bases):
    cls = type("Node", bases, {})
    node = FunctionNode(lambda _: ((), None), lambda *_: None)
    jax.tree_util.register_pytree_node(cls, node.flatten, node.unflatten)
    assert pytree_node(cls) == node


@pytest.mark.parametrize(("data", "meta"), [(("b", "a"), ("c",)), ((), ("a",)), ((), ())])
def test_fields_are_read_back(data, meta):
    cls = dataclasses.make_dataclass("Node", sorted(data + meta), frozen=True)
    jax.tree_util.register_dataclass(cls, data, meta)
    assert pytree_node(cls) == DataclassNode(data, meta)
