"""A training step with Optax's AdamW. The weights and the optimiser's moments are the state."""

import jax
import numpy as np

import jaxcross


@jaxcross.example("libraries/optax")
def training():
    import flax.linen as nn
    import optax

    network = nn.Sequential([nn.Dense(16), nn.tanh, nn.Dense(3)])
    schedule = optax.cosine_decay_schedule(1e-2, 100)
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule))

    def loss_of(params, x, labels):
        logits = network.apply(params, x)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    def train(_, state, x, labels):
        params, moments = state
        loss, gradients = jax.value_and_grad(loss_of)(params, x, labels)
        updates, moments = optimiser.update(gradients, moments, params)
        return (optax.apply_updates(params, updates), moments), loss

    x = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
    params = jax.jit(network.init)(jax.random.key(0), x)
    return jaxcross.StatefulHarness(
        variables={},
        state=(params, optimiser.init(params)),
        entries={"train": jaxcross.EntryPoint(train, [x, np.arange(8, dtype=np.int32) % 3])},
    )
