import jax.numpy as jnp
import numpy as np

import jaxcross

X = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)


@jaxcross.example("my/dense")
def dense():
    weights = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
    return jaxcross.ModelHarness(apply=lambda w, x: jnp.tanh(x @ w), variables=weights, inputs=[X])


@jaxcross.example("my/eig")
def eig():
    return jaxcross.ModelHarness(
        apply=lambda _, x: jnp.linalg.eigvals(x @ x.T).real.sum(), variables={}, inputs=[X]
    )
