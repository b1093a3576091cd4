"""A convolutional variational autoencoder."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.zoo.weights import RELU_GAIN, random_images, with_random_weights


class Vae(nn.Module):
    """Encodes an image of any size, draws a latent vector, and decodes a 16 by 16 image."""

    latents: int = 8

    @nn.compact
    def __call__(self, images: jax.Array) -> dict[str, jax.Array]:
        x = images
        for features in (16, 32):
            x = nn.relu(nn.Conv(features, (3, 3), 2)(x))
        x = x.mean(axis=(1, 2))
        mean = nn.Dense(self.latents, name="mean")(x)
        log_variance = nn.Dense(self.latents, name="log_variance")(x)

        noise = jax.random.normal(jax.random.key(0), mean.shape, jnp.float32)
        z = mean + noise * jnp.exp(log_variance / 2)

        x = nn.relu(nn.Dense(4 * 4 * 32)(z)).reshape(z.shape[0], 4, 4, 32)
        x = nn.relu(nn.ConvTranspose(16, (3, 3), (2, 2))(x))
        image = nn.sigmoid(nn.ConvTranspose(3, (3, 3), (2, 2))(x))
        return {"image": image, "mean": mean, "log_variance": log_variance}


def build() -> ModelHarness:
    return with_random_weights(Vae(), [random_images(2, 16, 16, 3)], RELU_GAIN)
