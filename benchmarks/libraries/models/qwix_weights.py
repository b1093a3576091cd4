"""A network that Qwix has quantised: one layer to int8, and one to blocks of int4."""

import jax
import numpy as np

import jaxcross


@jaxcross.example("libraries/qwix")
def quantised():
    import flax.linen as nn
    import qwix

    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(64, name="head")(nn.relu(nn.Dense(128, name="hidden")(x)))

    rules = [
        qwix.QuantizationRule(module_path="hidden", weight_qtype="int8"),
        qwix.QuantizationRule(module_path="head", weight_qtype="int4", tile_size=32),
    ]
    model = qwix.quantize_model(Network(), qwix.PtqProvider(rules))
    x = np.random.default_rng(0).normal(size=(4, 64)).astype(np.float32)
    trained = jax.jit(Network().init)(jax.random.key(0), x)["params"]
    abstract = jax.eval_shape(model.init, jax.random.key(0), x)["params"]
    params = jax.jit(lambda trained: qwix.quantize_params(trained, abstract))(trained)
    return jaxcross.ModelHarness.from_linen(model, {"params": params}, [x])
