"""Running chosen passes on a function's graph, and checking that it still computes the same."""

from collections import Counter

import jax
import numpy as np

from jaxcross.converters.exporters.onnx.target import pipeline
from jaxcross.converters.ir.interpreter import interpret
from jaxcross.converters.ir.verify import verify
from jaxcross.converters.lowering.tracing import lower_jaxpr
from jaxcross.converters.passes import tidying
from jaxcross.converters.passes.legalising import permissive

TARGET = pipeline(23).target


def after(passes, fn, *inputs, shapes=None, target=TARGET):
    specs = jax.export.symbolic_args_specs(list(inputs), shapes)
    block = lower_jaxpr(jax.make_jaxpr(fn)(*specs), permissive(target)).block
    for each in (*passes, tidying.PRUNE):
        block = each.run(block)
    verify(block)
    expected = jax.tree.leaves(jax.jit(fn)(*inputs))
    for found, wanted in zip(interpret(block, inputs), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)
    return block


def ops_after(passes, fn, *inputs, **settings):
    """How often each op is left, but for reshapes."""
    names = (node.op.name for node in after(passes, fn, *inputs, **settings).walk())
    return Counter(name for name in names if name != "reshape")


def trained(tree):
    """Weights that are not the ones and zeros that would hide a dropped scale or bias."""
    rng = np.random.default_rng(0)

    def drawn(leaf):
        is_float = getattr(leaf, "dtype", None) == np.float32
        return rng.uniform(0.1, 0.6, leaf.shape).astype(np.float32) if is_float else leaf

    return jax.tree.map(drawn, tree)


def linen(module, *inputs, **keywords):
    variables = trained(jax.eval_shape(lambda: module.init(jax.random.key(0), *inputs, **keywords)))
    return lambda *xs: module.apply(variables, *xs, **keywords)
