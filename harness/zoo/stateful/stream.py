"""A streaming keyword spotter in NNX: a causal convolution and a GRU, fed some frames at a time."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxcross.harness.models.stateful.harness import EntryPoint, StatefulHarness

BANDS, CHANNELS, KEYWORDS, WINDOW = 16, 48, 6, 5


class Spotter(nnx.Module):
    """`listen` takes frames, and `decide` says which keyword has been heard."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        bias = nnx.initializers.normal(0.1)
        self.conv = nnx.Conv(BANDS, CHANNELS, WINDOW, padding="VALID", bias_init=bias, rngs=rngs)
        self.cell = nnx.GRUCell(CHANNELS, CHANNELS, bias_init=bias, rngs=rngs)
        self.head = nnx.Linear(CHANNELS, KEYWORDS, bias_init=bias, rngs=rngs)
        self.recent = nnx.Cache(jnp.zeros((1, WINDOW - 1, BANDS)))
        self.hidden = nnx.Cache(jnp.zeros((1, CHANNELS)))

    def listen(self, frames: jax.Array) -> jax.Array:
        """Gives each frame's logits."""
        heard = jnp.concatenate([self.recent[...], frames], axis=1)
        self.recent[...] = heard[:, 1 - WINDOW :]
        features = nnx.relu(self.conv(heard)).swapaxes(0, 1)
        self.hidden[...], states = jax.lax.scan(
            lambda h, x: self.cell(h, x), self.hidden[...], features
        )
        return self.head(states.swapaxes(0, 1))

    def decide(self) -> jax.Array:
        """Gives each keyword's probability."""
        return nnx.softmax(self.head(self.hidden[...]))


def build() -> StatefulHarness:
    frames = np.random.default_rng(1).normal(size=(1, 8, BANDS)).astype(np.float32)
    entries = {
        "listen": EntryPoint("listen", [frames], ["(1, t, _)"]),
        "decide": EntryPoint("decide"),
    }
    return StatefulHarness.from_nnx(Spotter(nnx.Rngs(0)), entries)
