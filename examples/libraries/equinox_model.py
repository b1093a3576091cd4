"""An Equinox model. It is written for one item, so `vmap=True` maps it over the batch.

Run it with: jaxcross --harness_file=examples/libraries/equinox_model.py
"""

import equinox as eqx
import jax
import numpy as np

import jaxcross


@jaxcross.example("libraries/equinox", polymorphic_shapes=[["(b, _)"]])
def classifier() -> jaxcross.ModelHarness:
    x = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)
    model = eqx.nn.MLP(8, 3, width_size=32, depth=2, key=jax.random.key(0))
    return jaxcross.ModelHarness.from_equinox(model, [x], vmap=True)
