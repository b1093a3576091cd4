"""A Flax NNX model. jaxcross checks a copy of it in eval mode.

Run it with: jaxcross --harness_file=examples/libraries/nnx_model.py
"""

import numpy as np
from flax import nnx

import jaxcross


class Classifier(nnx.Module):
    def __init__(self, rngs: nnx.Rngs):
        self.hidden = nnx.Linear(8, 32, rngs=rngs)
        self.norm = nnx.BatchNorm(32, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.head = nnx.Linear(32, 3, rngs=rngs)

    def __call__(self, x):
        return self.head(self.dropout(nnx.relu(self.norm(self.hidden(x)))))


@jaxcross.example("libraries/nnx", polymorphic_shapes=[["(b, _)"]])
def classifier() -> jaxcross.ModelHarness:
    x = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)
    return jaxcross.ModelHarness.from_nnx(Classifier(nnx.Rngs(0)), [x])
