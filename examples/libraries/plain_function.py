"""A plain JAX function: the log power spectrum of audio frames.

Run it with: jaxcross --harness_file=examples/libraries/plain_function.py
"""

import jax.numpy as jnp
import numpy as np

import jaxcross


def log_spectrum(frames, floor):
    spectrum = jnp.fft.rfft(frames * jnp.hanning(frames.shape[-1]))
    return jnp.log(spectrum.real**2 + spectrum.imag**2 + floor)


@jaxcross.example("libraries/function", polymorphic_shapes=[["(b, _)"]])
def spectrum() -> jaxcross.ModelHarness:
    frames = np.random.default_rng(0).uniform(-1, 1, (4, 64)).astype(np.float32)
    return jaxcross.ModelHarness.from_function(log_spectrum, [frames], apply_kwargs={"floor": 0.01})
