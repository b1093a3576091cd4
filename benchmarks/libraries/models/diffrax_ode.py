"""A neural ODE in Equinox, which Diffrax solves with adaptive steps."""

import jax
import numpy as np

import jaxcross


@jaxcross.example("libraries/diffrax")
def neural_ode():
    import diffrax
    import equinox as eqx

    class NeuralODE(eqx.Module):
        field: eqx.nn.MLP

        def __call__(self, y0):
            return diffrax.diffeqsolve(
                diffrax.ODETerm(lambda t, y, args: self.field(y)),
                diffrax.Tsit5(),
                t0=0.0,
                t1=1.0,
                dt0=0.1,
                y0=y0,
                stepsize_controller=diffrax.PIDController(rtol=1e-3, atol=1e-6),
                saveat=diffrax.SaveAt(ts=np.linspace(0, 1, 4)),
            ).ys

    field = eqx.nn.MLP(3, 3, 16, 1, activation=jax.nn.tanh, key=jax.random.key(0))
    return jaxcross.ModelHarness.from_equinox(NeuralODE(field), [np.float32([0.5, -1, 0.3])])
