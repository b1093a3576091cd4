"""Trains a small classifier of points on a spiral, and exports it for index.html.

python export.py && npm install && python -m http.server --bind 127.0.0.1
"""

import json
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import jaxcross

ARMS = 3


def spiral(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Points within the unit circle, and the arm that each lies on."""
    rng = np.random.default_rng(0)
    arm, radius = rng.integers(ARMS, size=count), rng.uniform(0.1, 1, count)
    angle = 2 * np.pi * arm / ARMS + 4 * radius + rng.normal(0, 0.2, count)
    return (radius * [np.cos(angle), np.sin(angle)]).T.astype(np.float32), arm


def main() -> None:
    points, arms = spiral(300)
    model = nn.Sequential([nn.Dense(32), nn.tanh, nn.Dense(32), nn.relu, nn.Dense(ARMS)])

    def loss(variables: dict) -> jax.Array:
        return -nn.log_softmax(model.apply(variables, points))[np.arange(len(arms)), arms].mean()

    def step(_: int, variables: dict) -> dict:
        return jax.tree.map(lambda w, dw: w - 0.3 * dw, variables, jax.grad(loss)(variables))

    variables = jax.lax.fori_loop(0, 2000, step, model.init(jax.random.key(0), points))

    def classify(points: jax.Array) -> dict[str, jax.Array]:
        logits = model.apply(variables, points)
        return {"probabilities": nn.softmax(logits), "arm": jnp.argmax(logits, axis=-1)}

    here = Path(__file__).parent
    jaxcross.to_tfjs(classify, [points], here / "model", polymorphic_shapes=["(b, 2)"])
    expected = {name: y.tolist() for name, y in classify(points).items()}
    (here / "expected.json").write_text(json.dumps({"points": points.tolist(), **expected}))


if __name__ == "__main__":
    main()
