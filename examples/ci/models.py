"""A team's harness file: a model that ships, and one that baseline.toml expects to fail."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxcross


def _floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@jaxcross.example("shop/ranker")
def ranker():
    def score(weights, items):
        return jax.nn.relu(items @ weights["hidden"]) @ weights["out"]

    weights = {"hidden": _floats(8, 16), "out": _floats(16, 1)}
    return jaxcross.ModelHarness(apply=score, variables=weights, inputs=[_floats(4, 8)])


@jaxcross.example("shop/whitener")
def whitener():
    def whiten(mixing, items):
        covariance = mixing @ mixing.T + jnp.eye(8)
        return items @ jnp.linalg.inv(jnp.linalg.cholesky(covariance)).T

    return jaxcross.ModelHarness(apply=whiten, variables=_floats(8, 8), inputs=[_floats(4, 8)])
