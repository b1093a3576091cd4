"""NumPyro's posterior predictive for a Bayesian regression, with the key as an input."""

import jax
import numpy as np

import jaxcross


@jaxcross.example("libraries/numpyro")
def regression():
    import numpyro
    from numpyro import distributions
    from numpyro.infer import Predictive

    def model(x):
        slopes = numpyro.sample("slopes", distributions.Normal().expand([3]).to_event())
        noise = numpyro.sample("noise", distributions.HalfNormal())
        numpyro.sample("y", distributions.Normal(x @ slopes, noise))

    rng = np.random.default_rng(0)
    posterior = {
        "slopes": rng.normal(size=(6, 3)).astype(np.float32),
        "noise": rng.uniform(0.1, 1, size=6).astype(np.float32),
    }
    return jaxcross.ModelHarness(
        lambda posterior, key, x: Predictive(model, posterior)(key, x),
        posterior,
        [jax.random.PRNGKey(0), rng.normal(size=(5, 3)).astype(np.float32)],
    )
