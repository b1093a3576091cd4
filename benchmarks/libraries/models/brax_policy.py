"""Brax's PPO policy, which normalises an observation and draws an action."""

import jax
import numpy as np

import jaxcross


@jaxcross.example("libraries/brax", polymorphic_shapes=[["(b, _)", None]])
def policy():
    from brax.training.acme import running_statistics
    from brax.training.agents.ppo import networks

    seen = np.random.default_rng(0).normal(1, 2, size=(64, 11)).astype(np.float32)
    ppo = networks.make_ppo_networks(11, 3, running_statistics.normalize)
    # Training returns these two, and `make_policy`.
    normaliser = running_statistics.update(running_statistics.init_state(seen[0]), seen)
    params = normaliser, ppo.policy_network.init(jax.random.key(0))
    make_policy = networks.make_inference_fn(ppo)

    def act(params, observation, key):
        action, _ = make_policy(params, deterministic=False)(observation, key)
        return action

    return jaxcross.ModelHarness(act, params, [seen[:4], jax.random.PRNGKey(0)])
