"""A Flax Linen model with batch statistics and dropout.

Run it with: jaxcross --harness_file=examples/libraries/linen_model.py
"""

import flax.linen as nn
import jax
import numpy as np

import jaxcross


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, x, train: bool):
        x = nn.BatchNorm(use_running_average=not train)(nn.Dense(32)(x))
        x = nn.Dropout(0.1, deterministic=not train)(nn.relu(x))
        return nn.Dense(3)(x)


@jaxcross.example("libraries/linen", polymorphic_shapes=[["(b, _)"]])
def classifier() -> jaxcross.ModelHarness:
    x = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)
    model = Classifier()
    variables = model.init(jax.random.key(0), x, train=False)
    return jaxcross.ModelHarness.from_linen(model, variables, [x], apply_kwargs={"train": False})
