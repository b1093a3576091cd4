"""An equivariant convolution in e3nn, over the edges of a small molecule."""

import jax
import numpy as np

import jaxcross

SENDERS, RECEIVERS = np.nonzero(1 - np.eye(4))


@jaxcross.example("libraries/e3nn")
def convolution():
    import e3nn_jax as e3nn
    import flax.linen as nn

    class Convolution(nn.Module):
        @nn.compact
        def __call__(self, positions, features):
            edges = e3nn.IrrepsArray("1o", positions[RECEIVERS] - positions[SENDERS])
            harmonics = e3nn.spherical_harmonics([0, 1, 2], edges, normalize=True)
            sent = e3nn.IrrepsArray("2x0e + 1o", features)[SENDERS]
            messages = e3nn.tensor_product(sent, harmonics)
            summed = e3nn.scatter_sum(messages, dst=RECEIVERS, output_size=len(positions))
            return e3nn.gate(e3nn.flax.Linear("6x0e + 2x1o")(summed)).array

    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=(4, width)).astype(np.float32) for width in (3, 5)]
    variables = jax.jit(Convolution().init)(jax.random.key(0), *inputs)
    return jaxcross.ModelHarness.from_linen(Convolution(), variables, inputs)
