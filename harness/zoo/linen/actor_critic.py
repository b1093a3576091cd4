"""An Atari agent: the DQN conv stack with a policy head and a value head."""

import flax.linen as nn
import jax

from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.zoo.weights import RELU_GAIN, random_images, with_random_weights


class ActorCritic(nn.Module):
    """Maps four stacked frames to log-probabilities of actions, and a value."""

    actions: int = 6

    @nn.compact
    def __call__(self, frames: jax.Array) -> tuple[jax.Array, jax.Array]:
        x = frames / 255.0
        for features, size, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
            x = nn.relu(nn.Conv(features, (size, size), stride)(x))
        x = nn.relu(nn.Dense(512)(x.mean(axis=(1, 2))))
        policy = nn.log_softmax(nn.Dense(self.actions, name="policy")(x))
        return policy, nn.Dense(1, name="value")(x)


def build() -> ModelHarness:
    return with_random_weights(ActorCritic(), [random_images(2, 84, 84, 4, high=255)], RELU_GAIN)
