import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.harness.models.flatten import flat_inputs
from jaxcross.harness.models.model import Dims


def quick_jit(fn):
    """Compiles without optimising, which takes a fraction of the time."""
    options = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
    return jax.jit(fn, compiler_options=options)


def outputs_of_two_trials(model):
    """For each output of a FlatModel, its value on the example's inputs and on others."""
    rng = np.random.default_rng(7)
    if model.harness.sample:
        others = flat_inputs(model.harness.sample(rng, Dims({}, [x.shape for x in model.inputs])))
        assert [(x.shape, x.dtype) for x in others] == [(x.shape, x.dtype) for x in model.inputs]
    else:
        others = [_redrawn(rng, x) for x in model.inputs]
    run = quick_jit(model.apply)
    both = jax.device_get([run(model.weights, *inputs) for inputs in (model.inputs, others)])
    return list(zip(*both, strict=True))


def _redrawn(rng, x):
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    low, high = (float(x.min()), float(x.max())) if x.size > 1 else (-1, 1)
    return rng.uniform(low, high, x.shape).astype(x.dtype)
