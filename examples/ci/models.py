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


@jaxcross.example("shop/stability")
def stability():
    def spectral_radius(mixing, items):
        return jnp.abs(jnp.linalg.eigvals(mixing + items.T @ items)).max()

    return jaxcross.ModelHarness(
        apply=spectral_radius, variables=_floats(8, 8), inputs=[_floats(4, 8)]
    )
